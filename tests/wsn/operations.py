"""Does every operation with zeep, by the server's WSDL alone, and holds all that the server sends to the OASIS schemas.

Arguments: the server's URL, a user's token, and optionally a folder with the schemas. The default is the one of the package
onvif-zeep-async, which lacks br-2.xsd: messages in that namespace are then checked only by zeep, against the WSDL.
"""

import datetime
import importlib.util
import queue
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
import zeep
from lxml import etree
from zeep.wsse.username import UsernameToken

URL, TOKEN = sys.argv[1:3]
PACKAGED = Path(importlib.util.find_spec("onvif").origin).parent / "wsdl"
SCHEMAS = Path(sys.argv[3]) if sys.argv[3:] else PACKAGED
DIALECTS = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/"
WSNT = "http://docs.oasis-open.org/wsn/b-2"
XPATH = "http://www.w3.org/TR/1999/REC-xpath-19991116"
ENVELOPES = {"Soap11": "http://schemas.xmlsoap.org/soap/envelope/", "Soap12": "http://www.w3.org/2003/05/soap-envelope"}


class Beside(etree.Resolver):
    """The schemas import each other by URL."""

    def resolve(self, url, _id, context):
        name = url.rstrip("/").rsplit("/", 1)[-1]
        return self.resolve_filename(str(SCHEMAS / (name if name.endswith(".xsd") else name + ".xsd")), context)


def load_schemas():
    parser = etree.XMLParser()
    parser.resolvers.add(Beside())
    files = [SCHEMAS / name for name in ["b-2.xsd", "bf-2.xsd", "r-2.xsd", "br-2.xsd", "ws-addr.xsd"]]
    trees = [etree.parse(str(file), parser) for file in files if file.name != "br-2.xsd" or SCHEMAS != PACKAGED]
    return {tree.getroot().get("targetNamespace"): etree.XMLSchema(tree) for tree in trees}


VALIDATORS = load_schemas()
SOAP11 = etree.XMLSchema(etree.parse(str(PACKAGED / "envelope")))


class Checker(zeep.Plugin):
    def __init__(self, port):
        self.port, self.operations, self.valid, self.unchecked = port, set(), Counter(), Counter()

    def egress(self, envelope, http_headers, operation, binding_options):
        self.operations.add(operation.name)
        return envelope, http_headers

    def ingress(self, envelope, http_headers, operation):
        self.check(envelope)
        return envelope, http_headers

    def check(self, envelope):
        soap = ENVELOPES[self.port]
        assert envelope.tag == f"{{{soap}}}Envelope", envelope.tag
        if self.port == "Soap11":
            SOAP11.assertValid(envelope)
        (content,) = envelope.find(f"{{{soap}}}Body")
        parts = content.xpath("*[local-name() = 'detail' or local-name() = 'Detail']/*") if "Fault" in content.tag else [content]
        for part in parts + envelope.findall(f"{{{soap}}}Header/{{http://www.w3.org/2005/08/addressing}}*"):
            name = etree.QName(part)
            if name.namespace == "http://docs.oasis-open.org/wsn/br-2" and SCHEMAS == PACKAGED:
                self.unchecked[name.localname] += 1
            else:
                VALIDATORS[name.namespace].assertValid(etree.fromstring(etree.tostring(part)))
                self.valid[name.localname] += part in parts


def start_consumer():
    received = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.put(etree.fromstring(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(202)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/", received


def fails(name, operation, **arguments):
    try:
        operation(**arguments)
    except zeep.exceptions.Fault as fault:
        assert etree.QName(fault.detail[0]).localname == name + "Fault", (name, fault.message)
    else:
        raise AssertionError(f"expected {name}Fault")


def expression(text, dialect=DIALECTS + "Full"):
    return {"_value_1": text, "Dialect": dialect}


def connect(port, checker):
    """One version sends its token by HTTP, and the other in the envelope."""
    session = requests.Session()
    session.auth = ("ada", TOKEN) if port == "Soap11" else None
    security = UsernameToken("ada", TOKEN) if port == "Soap12" else None
    client = zeep.Client(URL + "/wsn?wsdl", transport=zeep.Transport(session=session), wsse=security, plugins=[checker])
    return client, client.bind("Broker", port)


def exercise(port):
    checker, (address, received), topic = Checker(port), start_consumer(), "Readings" + port
    client, broker = connect(port, checker)

    def at(reference):
        return client.create_service("{urn:bdpl:wsn}" + port, reference.Address)

    def notify(*payloads):
        messages = [{"Topic": expression(topic), "Message": {"_value_1": etree.fromstring(xml)}} for xml in payloads]
        broker.Notify(NotificationMessage=messages)

    def delivered():
        envelope = received.get(timeout=60)
        checker.check(envelope)
        assert envelope.findtext("*/{urn:test}key") == port
        return envelope.find(".//{*}Message")[0]

    reading = '<reading xmlns="urn:test">{}</reading>'.format
    native = '<nativeMessage xmlns="http://www.event-processing.org/wsn/msgtype/">[] &lt;urn:test:n> 9 .</nativeMessage>'
    later = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    registration = broker.RegisterPublisher(Topic=[expression(topic)], Demand=False, InitialTerminationTime=later)
    notify(reading(0))

    consumer = {"Address": address, "ReferenceParameters": {"_value_1": [etree.fromstring(f'<key xmlns="urn:test">{port}</key>')]}}
    filters = {"TopicExpression": [expression(topic + "//.")], "MessageContent": [expression(". != 2", XPATH)]}
    made = broker.Subscribe(ConsumerReference=consumer, Filter=filters, InitialTerminationTime="PT1H")
    assert made.TerminationTime - made.CurrentTime > datetime.timedelta(minutes=59)
    pull_point = broker.CreatePullPoint()
    broker.Subscribe(ConsumerReference=pull_point, Filter={"TopicExpression": [expression(topic, DIALECTS + "Simple")]})
    subscription = at(made.SubscriptionReference)
    assert subscription.Renew(TerminationTime=later.isoformat()).TerminationTime.date() == later.date()
    assert subscription.Renew(TerminationTime=zeep.xsd.Nil).TerminationTime is None

    subscription.PauseSubscription()
    notify(reading(1), reading(2), native)
    subscription.ResumeSubscription()
    assert delivered().text == "1"
    assert "<urn:test:n> 9" in delivered().text
    assert "<urn:test:n> 9" in broker.GetCurrentMessage(Topic=expression(topic))[0].text
    assert [one.Message._value_1.text for one in at(pull_point).GetMessages(MaximumNumber=2)] == ["1", "2"]
    assert len(broker.GetMessages(_soapheaders=pull_point.ReferenceParameters._value_1)) == 1

    raw = {"ConsumerReference": pull_point, "SubscriptionPolicy": {"UseRaw": {}}}
    fails("UnsupportedPolicyRequest", broker.Subscribe, **raw)
    for name, wishes in {
        "TopicExpressionDialectUnknown": {"Filter": {"TopicExpression": [expression(topic, "urn:other")]}},
        "InvalidTopicExpression": {"Filter": {"TopicExpression": [expression("<&>")]}},
        "InvalidMessageContentExpression": {"Filter": {"MessageContent": [expression("/nowhere:a", XPATH)]}},
        "UnacceptableInitialTerminationTime": {"InitialTerminationTime": "2001-01-01T00:00:00Z"},
        "SubscribeCreationFailed": {"Filter": {"TopicExpression": [expression("Others/*")]}},
    }.items():
        fails(name, broker.Subscribe, ConsumerReference=consumer, **wishes)
    for name, part in [("InvalidFilter", "Filter"), ("UnrecognizedPolicyRequest", "SubscriptionPolicy")]:
        fails(name, lambda part=part: send_with_unknown(client, broker, consumer, part))
    fails("UnacceptableTerminationTime", subscription.Renew, TerminationTime="-PT1S")
    fails("MultipleTopicsSpecified", broker.GetCurrentMessage, Topic=expression("*"))
    fails("TopicNotSupported", broker.GetCurrentMessage, Topic=expression("Others"))
    requests.put(f"{URL}/streams/Empty", auth=("ada", TOKEN), timeout=60).raise_for_status()
    fails("NoCurrentMessageOnTopic", broker.GetCurrentMessage, Topic=expression("Empty"))
    fails("PublisherRegistrationRejected", broker.RegisterPublisher, Demand=True)
    fails("Base", notify_broken_rdf, broker=broker)

    publisher = at(registration.PublisherRegistrationReference)
    for operation in [subscription.Unsubscribe, at(pull_point).DestroyPullPoint, publisher.DestroyRegistration]:
        operation()
        fails("ResourceUnknown", operation)
    faults = sorted(name for name in checker.valid if name.endswith("Fault"))
    print(
        f"{port}: {len(checker.operations)} operations; {checker.valid.total()} messages valid, {checker.valid['Notify']} of them Notify,",
        f"with {len(faults)} sorts of fault; {checker.unchecked.total()} without a schema",
    )


def notify_broken_rdf(broker):
    payload = etree.fromstring('<nativeMessage xmlns="http://www.event-processing.org/wsn/msgtype/">no RDF</nativeMessage>')
    broker.Notify(NotificationMessage=[{"Topic": expression("Any"), "Message": {"_value_1": payload}}])


def send_with_unknown(client, broker, consumer, part):
    """The WSDL lets zeep send only what the server knows."""

    class Adder(zeep.Plugin):
        def egress(self, envelope, http_headers, operation, binding_options):
            etree.SubElement(etree.SubElement(envelope.find(".//{*}Subscribe"), f"{{{WSNT}}}{part}"), "{urn:test}Unknown")
            return envelope, http_headers

    client.plugins.append(Adder())
    try:
        broker.Subscribe(ConsumerReference=consumer)
    finally:
        client.plugins.pop()


for each in ENVELOPES:
    exercise(each)
