//! The catalogue of streams.

use bdpl_event::vocab;
use serde_json::json;
use warp::http::StatusCode;

use super::request::{Request, bad_request};
use super::response::{self, Reply};
use super::route::{Content, Parameter, Route, Shape, fields_of};
use crate::error::Code;
use crate::services::rates::{self, Rates};
use crate::services::streams::{self, Description, ShownStream};

const MOST_STREAMS: usize = 100;
const LONGEST_STEP: u32 = 86_400;
const MOST_STEPS: u32 = 300;

pub(super) fn routes() -> Vec<Route> {
    let or_rdf = |json: Content| [json].into_iter().chain(Content::GRAPH);
    let format = || Parameter::format("In place of `Accept`: json, or an RDF format for VoID and DCAT.");
    let change: Shape = |generator| {
        let partition =
            json!({ "type": ["string", "null"], "description": "Where to move it. For administrators." });
        let delay = json!({
            "type": ["string", "number", "null"],
            "description": "For how long readers wait for events that are out of order: a duration, or seconds. With null it is learned.",
        });
        fields_of::<Description>(generator, json!({ "partition": partition, "delay": delay }), &[])
    };
    vec![
        Route::new(
            "GET /streams",
            list,
            "listStreams",
            "List or search the streams on which the caller has a mode",
        )
        .takes([
            Parameter::text(
                "q",
                "Words that each must have in its name, description, classes or properties.",
            ),
            format(),
        ])
        .gives(200, "The streams.", or_rdf(Content::json::<Vec<ShownStream>>()))
        .fails([Code::NotAcceptable, Code::OverLimit]),
        Route::new("GET /streams/{stream}", show, "getStream", "Show a stream")
            .takes([format()])
            .gives(200, "The stream.", or_rdf(Content::json::<ShownStream>()))
            .fails([Code::NotAcceptable]),
        Route::new(
            "PUT /streams/{stream}",
            describe,
            "putStream",
            "Make or describe a stream. Fields that are not given stay, and null clears one",
        )
        .may_read([Content::shaped("application/json", change)])
        .gives(200, "It is changed.", [Content::json::<ShownStream>()])
        .gives(201, "It is made.", [Content::json::<ShownStream>()])
        .fails([Code::BadQuery]),
        Route::new(
            "DELETE /streams/{stream}",
            delete,
            "deleteStream",
            "Delete a stream's events and description",
        )
        .gives(204, "They are gone.", []),
        Route::new("GET /rates", rates, "getRates", "Count the events that have arrived lately")
            .takes([
                Parameter::texts("stream", "A short name, or an IRI.").at_most(MOST_STREAMS as u64),
                Parameter::whole("step", "The seconds in an interval: 1 by default.", 1)
                    .at_most(LONGEST_STEP.into()),
                Parameter::whole("steps", "How many intervals: 60 by default.", 1).at_most(MOST_STEPS.into()),
            ])
            .gives(200, "The counts.", [Content::json::<Rates>()]),
    ]
}

async fn list(request: Request) -> Reply {
    let words = request.parameter("q").unwrap_or_default().to_owned();
    let offer = request.offer();
    request.document(move |caller, _| streams::list(caller, &words, &offer)).await
}

async fn show(request: Request) -> Reply {
    let offer = request.offer();
    let takes_gzip = request.takes_gzip();
    request
        .run(move |caller, name| {
            Ok(response::document(streams::show(caller, &vocab::stream(name), &offer)?, takes_gzip, ()))
        })
        .await
}

async fn describe(mut request: Request) -> Reply {
    let fields = request.json().await?;
    let (is_new, stream) =
        request.run(|caller, name| streams::describe(caller, &vocab::stream(name), fields)).await?;
    response::stored("streams", &stream.name, is_new, &stream)
}

async fn delete(request: Request) -> Reply {
    request.run(|caller, name| streams::delete(caller, &vocab::stream(name))).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

async fn rates(request: Request) -> Reply {
    let streams = Vec::from_iter(request.all("stream").map(vocab::stream));
    let step = request.number("step")?.unwrap_or(1);
    let steps = request.number("steps")?.unwrap_or(60);
    if streams.len() > MOST_STREAMS
        || !(1..=LONGEST_STEP).contains(&step)
        || !(1..=MOST_STEPS).contains(&steps)
    {
        return Err(bad_request(format!(
            "expected up to {MOST_STREAMS} streams, a `step` of 1 to {LONGEST_STEP} seconds, and 1 to {MOST_STEPS} `steps`"
        )));
    }
    response::ok(request.run(move |caller, _| rates::count(caller, &streams, step, steps)).await?)
}
