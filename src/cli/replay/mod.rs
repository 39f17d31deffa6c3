//! `fatwood replay`

mod text;

use std::io::{BufReader, Write, stderr, stdout};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use self::text::{Comparison, Table};
use super::credentials::Misuse;
use super::moment::Moment;
use super::remote::{Remote, may_pass};
use crate::cluster::catalog::ReplayState;
use crate::learning::replay::{Listing, ReplayOrder, ReplayStatus, Report};
use crate::manifest::Name;

const POLL_PERIOD: Duration = Duration::from_millis(200);
/// Between lines of progress, where there is no terminal for a bar.
const LINE_PERIOD: Duration = Duration::from_secs(10);
/// Long enough for a node to restart.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Replay {
    /// The pipeline whose results hold the requests
    pipeline: Name,

    #[command(flatten)]
    terms: Terms,

    #[command(flatten)]
    errand: Errand,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    node: Remote,
}

#[derive(clap::Args)]
#[group(id = "terms", conflicts_with = "errand")]
struct Terms {
    /// The model that answers them again [default: the live one]
    #[arg(long)]
    model: Option<Name>,

    /// Begin with the results of this time, such as 2026-03-01T09:30:00Z, 2026-03-01 or 2h (ago)
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,

    /// End before the results of this time [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<Moment>,

    /// A template to render over each result's input, in place of what was asked
    #[arg(long, value_name = "TEMPLATE")]
    prompt: Option<String>,

    /// A system message in place of each request's; an empty one takes it out
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,

    /// A classifier or reward model that scores both answers
    #[arg(long, value_name = "MODEL")]
    judge: Option<Name>,

    /// The judge's label that marks a good answer, if it has several
    #[arg(long, value_name = "LABEL", requires = "judge")]
    judge_label: Option<String>,

    /// Give the judge each question before its answer
    #[arg(long, requires = "judge")]
    judge_reads_question: bool,

    /// Where the new answers go [default: PIPELINE.replay-ID]
    #[arg(long, value_name = "TOPIC")]
    output: Option<Name>,

    /// Start the replay, and do not wait for it
    #[arg(long)]
    detach: bool,
}

#[derive(clap::Args)]
#[group(id = "errand", multiple = false)]
struct Errand {
    /// List the pipeline's replays and shadows
    #[arg(long)]
    list: bool,

    /// Wait for a replay, and print its report
    #[arg(long, value_name = "ID")]
    follow: Option<u32>,

    /// Print a replay's report, of what it has done so far
    #[arg(long, value_name = "ID")]
    report: Option<u32>,

    /// Stop a replay, which keeps what it has written
    #[arg(long, value_name = "ID")]
    cancel: Option<u32>,

    /// Print a shadow's report; its model need only be named if there are several
    #[arg(long, value_name = "MODEL")]
    shadow: Option<Option<Name>>,
}

#[derive(Serialize)]
struct Reported<'a> {
    #[serde(flatten)]
    status: &'a ReplayStatus,
    report: &'a Report,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let Errand { list, follow, report, cancel, shadow } = &self.errand;
        if *list {
            let listing: Listing = self.node.get(&self.route("replays"))?;
            self.print(&listing, Table(&listing))
        } else if let Some(id) = follow {
            self.follow(self.status(*id)?)
        } else if let Some(id) = report {
            self.report(&self.status(*id)?)
        } else if let Some(id) = cancel {
            let status: ReplayStatus = self.node.post(&self.route(&format!("replays/{id}/cancel")), &())?;
            let end = if status.state == ReplayState::Cancelled { "is cancelled" } else { "had finished already" };
            self.print(&status, format_args!("Replay {id} of {} {end}.\n", self.pipeline))
        } else if let Some(model) = shadow {
            self.report_shadow(model.clone())
        } else {
            self.start()
        }
    }

    fn start(&self) -> Result<()> {
        let Terms { model, from, to, prompt, system, judge, judge_label, judge_reads_question, output, detach } =
            &self.terms;
        let order = ReplayOrder {
            model: model.clone(),
            prompt: prompt.clone(),
            system: system.clone(),
            from_ms: from.map(|moment| moment.0),
            to_ms: to.map(|moment| moment.0),
            judge: judge.clone(),
            judge_label: judge_label.clone(),
            judge_reads_question: *judge_reads_question,
            output: output.clone(),
        };
        let status: ReplayStatus = self.node.post(&self.route("replays"), &order)?;
        let (id, pipeline) = (status.id, &self.pipeline);
        let started = format!(
            "Replay {id} of {pipeline} writes to {}. It needs no command to wait for it, \
             and `fatwood replay {pipeline} --follow {id}` comes back to it.\n",
            status.output
        );
        if *detach {
            return self.print(&status, started);
        }
        write!(stderr(), "{started}")?;
        self.follow(status)
    }

    fn follow(&self, mut status: ReplayStatus) -> Result<()> {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left {wide_msg}")?;
        let bar = ProgressBar::new(status.total as u64).with_style(style);
        let (mut heard, mut said) = (Instant::now(), Instant::now());
        while status.state == ReplayState::Running {
            bar.set_position(status.done.map_or(bar.position(), |done| done as u64));
            bar.set_message(status.trouble.clone().unwrap_or_default());
            if bar.is_hidden() && said.elapsed() >= LINE_PERIOD {
                let line = format!("{}/{} {}", bar.position(), status.total, bar.message());
                writeln!(stderr(), "{}", line.trim_end())?;
                said = Instant::now();
            }
            sleep(POLL_PERIOD);
            match self.status(status.id) {
                Ok(now) => (status, heard) = (now, Instant::now()),
                Err(error) if may_pass(&error) && heard.elapsed() < OUTAGE_PATIENCE => {}
                Err(error) => return Err(error),
            }
        }
        bar.finish_and_clear();
        self.report(&status)?;
        if status.state == ReplayState::Cancelled {
            bail!("replay {} was cancelled, so its report is of a part", status.id);
        }
        Ok(())
    }

    fn report(&self, status: &ReplayStatus) -> Result<()> {
        let report = self.fetch_report(&format!("replays/{}", status.id))?;
        let title = format!("Replay {} of {}: {}", status.id, self.pipeline, text::state(status));
        let judge = status.terms.judge.as_ref();
        self.print(
            &Reported { status, report: &report },
            Comparison { title, report: &report, judge, column: "REPLAYED" },
        )
    }

    fn report_shadow(&self, model: Option<Name>) -> Result<()> {
        let model = match (model, &self.node.get::<Listing>(&self.route("replays"))?.shadows[..]) {
            (Some(model), _) => model,
            (None, [only]) => only.model.clone(),
            (None, []) => bail!("pipeline {:?} has no shadow; give a variant shadow = true", self.pipeline),
            (None, _) => bail!(Misuse("it has several shadows, so name the model of one after --shadow".to_owned())),
        };
        let report = self.fetch_report(&format!("shadows/{model}"))?;
        let title = format!("Shadow {model} of {}", self.pipeline);
        self.print(&report, Comparison { title, report: &report, judge: None, column: "SHADOW" })
    }

    /// With no time limit, since it takes as long as its topic is.
    fn fetch_report(&self, of: &str) -> Result<Report> {
        Ok(serde_json::from_reader(BufReader::new(self.node.file(&self.route(&format!("{of}/report")))?))?)
    }

    fn status(&self, id: u32) -> Result<ReplayStatus> {
        self.node.get(&self.route(&format!("replays/{id}")))
    }

    fn route(&self, rest: &str) -> String {
        format!("pipelines/{}/{rest}", self.pipeline)
    }

    fn print(&self, json: &impl Serialize, text: impl std::fmt::Display) -> Result<()> {
        match self.json {
            true => Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(json)?)?),
            false => Ok(write!(stdout(), "{text}")?),
        }
    }
}
