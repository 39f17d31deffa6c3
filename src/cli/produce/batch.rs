//! OpenAI's batch files, whose lines are `{"custom_id", "method", "url", "body"}`.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde_json::value::RawValue;

use crate::cli::lines::{LineError, Lines};
use crate::http::Endpoint;
use crate::record::RequestBody;

const FIELDS: [&str; 4] = ["custom_id", "method", "url", "body"];
const FORM: &str = r#"each line of a batch file is one object with "custom_id", "method", "url" and "body""#;
const PROBLEMS_SHOWN_MAX: u64 = 10;

pub struct Request {
    pub custom_id: String,
    /// One for each text, as over HTTP.
    pub values: Vec<Bytes>,
}

impl Request {
    /// Refuses what a pipeline would make a dead letter of, whatever its model.
    pub fn parse(line: &str) -> Result<Request> {
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_str(line).map_err(|error| match error.is_data() {
                true => anyhow!("it is no JSON object; {FORM}"),
                false => anyhow!("its JSON breaks off or is wrong at column {}; {FORM}", error.column()),
            })?;
        if let Some(unknown) = fields.keys().find(|name| !FIELDS.contains(&name.as_str())) {
            bail!("the field \"{:.100}\" does not belong here; {FORM}", unknown.escape_debug().to_string());
        }
        let field = |name: &str| fields.get(name).map(|json| json.get()).with_context(|| format!("it has no {name:?}"));
        let text = |name: &str| {
            let text = serde_json::from_str::<String>(field(name)?).ok().filter(|text| !text.is_empty());
            text.with_context(|| format!("{name}: expected a string that is not empty"))
        };
        let (custom_id, url) = (text("custom_id")?, text("url")?);
        ensure!(text("method")?.eq_ignore_ascii_case("POST"), r#"method: expected "POST""#);
        // Azure's files leave the version out.
        let endpoint = Endpoint::ALL.into_iter().find(|it| it.path().strip_suffix(&url).is_some_and(is_version));
        let served = || format!("url: expected one of {}", Endpoint::ALL.map(Endpoint::path).join(", "));
        let endpoint = endpoint.with_context(served)?;
        let values = endpoint.records(field("body")?.as_bytes())?;
        for value in &values {
            RequestBody::parse(serde_json::from_slice(value)?, endpoint.task())?;
        }
        Ok(Request { custom_id, values })
    }
}

fn is_version(prefix: &str) -> bool {
    matches!(prefix, "" | "/v1")
}

/// Reads to the end, and names the first few bad lines.
pub fn check(mut lines: Lines<impl Read>) -> Result<()> {
    let (mut first_uses, mut shown, mut bad) = (HashMap::new(), String::new(), 0u64);
    loop {
        let (line, number) = (lines.read(), lines.number());
        let problem = match &line {
            Ok(None) => break,
            Ok(Some(line)) => match Request::parse(line).map(|request| first_uses.entry(request.custom_id)) {
                Ok(Entry::Vacant(entry)) => {
                    entry.insert(number);
                    continue;
                }
                Ok(Entry::Occupied(first)) => format!("line {number}: it has the custom_id of line {}", first.get()),
                Err(error) => format!("line {number}: {error}"),
            },
            Err(error) => error.to_string(),
        };
        bad += 1;
        if bad <= PROBLEMS_SHOWN_MAX {
            shown += &format!("\n  {problem}");
        }
        // After these, there is no telling where the next line starts.
        if let Err(LineError::Read(_) | LineError::TooLong { .. }) = line {
            break;
        }
    }
    match bad.saturating_sub(PROBLEMS_SHOWN_MAX) {
        _ if bad == 0 => Ok(()),
        0 => bail!("nothing was produced, since the batch file has mistakes:{shown}"),
        more => bail!("nothing was produced, since the batch file has mistakes:{shown}\n  and {more} more"),
    }
}
