//! A real server: llama.cpp's, with the chat model, a key and a certificate.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{KEY, await_state, options, pipeline};
use crate::pipelines::streaming::{rebuilt, streams};
use crate::support::command::Process;
use crate::support::port::Port;
use crate::support::python::script;
use crate::support::{Authority, Finished, Message, PATIENCE, eventually, models, project_file};

const QUESTION: &str = "What is the capital of France?";
const CITY: &str =
    "{ type = 'object', properties.city.enum = ['Paris', 'Rome'], required = ['city'], additionalProperties = false }";

struct Llama {
    process: Option<Process>,
    port: Port,
    folder: TempDir,
}

impl Llama {
    fn new() -> Llama {
        let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::new("Llama"));
        let mut convert = script("llama_server/convert.py");
        Finished::run(convert.arg(models::folder(models::CHAT)).arg(folder.path().join("chat.gguf")), b"").success();
        fs::write(folder.path().join("ca.pem"), authority.pem()).unwrap();
        authority.certify("server", folder.path());
        Llama { process: None, port: Port::reserve(), folder }
    }

    /// Does not wait for it to listen.
    fn start(&mut self) {
        let program = project_file("target/clients/llama/bin/llama-server");
        assert!(program.exists(), "{} is missing: run tests/run once to install it", program.display());
        let log = File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let flags = format!(
            "--model chat.gguf --embeddings --pooling mean --ctx-size 512 --parallel 2 --no-warmup --offline \
             --device none --threads 1 --host 127.0.0.1 --port {} --api-key {KEY} \
             --ssl-cert-file server.pem --ssl-key-file server.key",
            self.port.address.port()
        );
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).args(flags.split(' ')).env("MKL_NUM_THREADS", "1");
        self.process = Some(Process::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log)));
    }

    fn model(&self, name: &str, keys: &str) -> String {
        format!("models.{name} = {{ endpoint = 'https://{}/v1', concurrency = 2, {keys} }}\n", self.port.address)
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
            eprintln!("---- log of llama-server ----\n{}", String::from_utf8_lossy(&log));
        }
    }
}

fn request(body: Value) -> Message {
    Message::new(body.to_string()).with_key("in order")
}

#[test]
fn llama_server_streams_embeds_and_keeps_to_a_schema_over_https_and_its_crash_costs_no_record() {
    let mut llama = Llama::new();
    llama.start();
    let manifest = [
        llama.model("big", "api_key_env = 'SHOP_KEY'"),
        llama.model("vectors", "api_key_env = 'SHOP_KEY', task = 'embed'"),
        pipeline("ask", "big", "max_tokens = 24, token_output = 'tokens'"),
        pipeline("form", "big", &format!("max_tokens = 100, output_schema = {CITY}")),
        pipeline("rich", "big", ""),
        pipeline("index", "vectors", "format = 'text'"),
    ]
    .concat();
    let node = options().env("SSL_CERT_FILE", llama.folder.path().join("ca.pem")).start();
    eventually(PATIENCE, "llama-server to answer", || {
        assert_eq!(llama.process.as_mut().unwrap().child.try_wait().unwrap(), None, "llama-server has ended");
        (node.apply(&manifest).code == Some(0)).then_some(())
    });
    for (refused, words) in
        [(node.apply(&llama.model("keyless", "")), "401"), (options().start().apply(&manifest), "certificate")]
    {
        assert!(refused.code == Some(1) && refused.stderr.contains(words), "{refused:?}");
    }

    let (mut kafka, long) = (node.real_client(), "word ".repeat(900));
    let chat = json!([{"role": "user", "content": QUESTION}]);
    let counting = json!({"prompt": "1, 2, 3, 4, 5, 6,", "stop": " 9, 10"});
    let requests = [json!({"messages": chat, "max_tokens": 7}), counting.clone(), json!({"prompt": long})];
    kafka.produce("ask", 0, &requests.map(request));
    kafka.produce("index", 0, &["a bicycle", "a stove", &long].map(|text| Message::new(text).with_key("in order")));

    let results = kafka.await_records("ask.out", 2);
    let streamed = streams(&kafka.records("tokens"));
    let texts = Vec::from_iter(results.iter().map(|result| rebuilt(&streamed, result)));
    assert!(texts[0].contains("Paris") && texts[1] == " 7, 8,", "{texts:?}");
    assert_eq!(results[0].json()["usage"], json!({"prompt_tokens": 37, "completion_tokens": 7}));
    assert_eq!([0, 1].map(|index| results[index].json()["finish_reason"].clone()), ["length", "stop"]);

    let asked = [json!({"messages": chat}), json!({"prompt": QUESTION}), json!({"messages": chat, "max_tokens": 2})];
    kafka.produce("form", 0, &asked.map(request));
    node.drained("form");
    let cities = Vec::from_iter(kafka.records("form.out").iter().map(|result| result.json()["json"]["city"].clone()));
    assert!(cities.len() == 2 && cities.iter().all(|city| city == "Paris" || city == "Rome"), "{cities:?}");
    assert_eq!(kafka.records("form.dlq")[0].header("fatwood.error.kind"), "schema");

    let scored = |mut body: Value, logprobs: Value| {
        (body["logprobs"], body["max_tokens"], body["n"], body["presence_penalty"]) =
            (logprobs, 3.into(), 2.into(), 0.1.into());
        body
    };
    let asked = [scored(json!({"messages": chat, "top_logprobs": 2}), json!(true)), scored(counting.clone(), json!(2))];
    kafka.produce("rich", 0, &asked.map(request));
    node.drained("rich");
    assert_eq!(kafka.count("rich.out"), 2, "{:?}", kafka.records("rich.dlq"));
    for result in kafka.records("rich.out").iter().map(|result| result.json()) {
        let (text, logprobs) = (&result["choices"][1]["text"], result["choices"][1]["logprobs"].as_array().unwrap());
        assert_eq!(*text, String::from_iter(logprobs.iter().map(|entry| entry["token"].as_str().unwrap())));
        assert!(logprobs.iter().all(|entry| entry["top_logprobs"].as_array().unwrap().len() == 2), "{result}");
    }

    let vectors = kafka.await_records("index.out", 2);
    let [one, other] = [0, 1].map(|index| vectors[index].json()["embedding"].as_array().unwrap().clone());
    assert!(one.len() == 576 && other.len() == 576 && one != other);
    for topic in ["ask.dlq", "index.dlq"] {
        assert_eq!(kafka.await_records(topic, 1)[0].header("fatwood.error.kind"), "too_long");
    }

    llama.process = None;
    kafka.produce("ask", 0, &[request(counting)]);
    await_state(&node, "ask", "failed");
    llama.start();
    node.drained("ask");
    assert_eq!((&kafka.records("ask.out")[2].json()["text"], kafka.count("ask.dlq")), (&json!(" 7, 8,"), 1));
    assert!(!node.log().contains(KEY));
}
