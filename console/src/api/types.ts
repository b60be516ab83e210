// The server's own OpenAPI description gives these, so a field that changes there fails the type check here.

import type { components } from "./schema";

type Schemas = components["schemas"];

export type Check = Schemas["Check"];
export type ClusterStatus = Schemas["ClusterStatus"];
export type Connector = Schemas["Connector"];
export type DeadLetter = Schemas["DeadLetter"];
export type Flow = Schemas["Flow"];
export type Health = Schemas["Health"];
export type Me = Schemas["Me"];
export type Mode = Schemas["Mode"];
export type PatternRule = Schemas["PatternRule"];
export type Permission = Schemas["Permission"];
export type Preview = Schemas["Preview"];
export type Problem = Schemas["Problem"];
export type Query = Schemas["Query"];
export type QueryState = Schemas["QueryState"];
export type QuerySummary = Schemas["QuerySummary"];
export type Rates = Schemas["Rates"];
export type Receipt = Schemas["Receipt"];
export type Remark = Schemas["Remark"];
export type Stage = Schemas["Stage"];
export type Stream = Schemas["Stream"];
export type Subscription = Schemas["Subscription"];
export type TestOutcome = Schemas["TestOutcome"];
export type Token = Schemas["Token"];
export type Trace = Schemas["Trace"];
export type User = Schemas["User"];
