// What differs between the protocols of connectors.

import type { Connector } from "../../api/types";
import { NOTHING, bytes, counted } from "../../ui/format";

export const PROTOCOLS = ["Kafka", "MQTT", "PostgreSQL"] as const;
export type Protocol = (typeof PROTOCOLS)[number];

/** What a connector's id begins with. */
export const PREFIXES: Record<Protocol, string> = { Kafka: "kafka.", MQTT: "mqtt.", PostgreSQL: "postgres." };

export const STARTERS: Record<Protocol, string> = {
  Kafka: `brokers = "127.0.0.1:9092"
# tls = true
# mechanism = "SCRAM-SHA-256"
# user = "bdpl"
# password = "…"

# Records of a topic become events.
[[sources]]
topic = "orders"
stream = "Orders"
# start = "latest"

# Events become records of a topic.
# [[sinks]]
# stream = "Alerts"
# topic = "alerts"
# key = "account"
`,
  MQTT: `url = "mqtt://127.0.0.1:1883"
# user = "bdpl"
# password = "…"

# Messages of these topics become events.
[[sources]]
topic = "sensors/#"
stream = "Readings"

# Events are published to a topic.
# [[sinks]]
# stream = "Alerts"
# topic = "alerts"
# format = "json"
`,
  PostgreSQL: `# The database needs wal_level = logical, and the user needs REPLICATION.
url = "postgres://bdpl@127.0.0.1:5432/shop"
# password = "…"

# A table's rows, and then its changes, become events.
[[sources]]
table = "public.orders"
stream = "Orders"

# A static graph is kept equal to a table.
# [[sources]]
# table = "public.customers"
# graph = "http://example.org/customers"
`,
};

export function isPostgres(connector: Connector): boolean {
  return connector.id.startsWith(PREFIXES.PostgreSQL);
}

/** The lag of the connector, or of one of its links, with its unit. */
export function lagText(connector: Connector, lag: number | null): string {
  if (lag === null) return NOTHING;
  return isPostgres(connector) ? `${bytes(lag)} of WAL` : counted(lag, "message");
}
