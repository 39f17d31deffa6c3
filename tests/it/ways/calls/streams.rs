//! Pieces from a runner's memory, and how they are squared with the outcome.

use super::*;

#[test]
fn pieces_come_before_the_outcome_and_join_to_it_or_the_stream_says_why_not() {
    let mock = Mock::start();
    let manifest = [
        model(&mock),
        pipeline("plain", ""),
        pipeline("chunked", "token_output = 'chunks'"),
        pipeline("checked", "reject = \"'SECRET' in result.text\""),
        pipeline("edited", "format = 'text'\nprompt = 'hold the first {{ value }}'"),
    ]
    .concat();
    let node = Node::with_manifest(&manifest);
    let (caller, mut kafka) = (Caller::of(&node), node.connect());
    let stream = |target, text| caller.stream(chat(target, text));

    let mut plain = stream("plain", "hold on now").unwrap().until("HOLD ON ");
    let mut chunked = stream("chunked", "hold on now").unwrap().until("HOLD ON ");
    let mut retried = stream("plain", "hold, then falter").unwrap().until("HOLD, THEN ");
    let mut edited = stream("edited", "text").unwrap().until("HOLD THE FIRST ");
    assert_eq!(kafka.count("plain.out") + kafka.count("chunked.out"), 0);
    node.apply(&manifest.replace("the first", "the second")).success();
    mock.books().releases = true;

    assert_eq!((plain.finish().unwrap(), chunked.finish().unwrap()), ("HOLD ON NOW", "HOLD ON NOW"));
    assert_eq!(retried.finish().unwrap(), "HOLD, THEN FALTER");
    assert!(mock.asked("hold, then falter").len() > 1);
    let departed = edited.finish().unwrap_err();
    let result = kafka.records("edited.out").remove(0).json();
    assert_eq!(departed.refuses("unavailable", "differs"), result["id"].as_str());
    assert!("HOLD THE FIRST TEXT".starts_with(&edited.text) && result["text"] == "HOLD THE SECOND TEXT", "{result}");

    let (result, chunks) = (kafka.records("chunked.out").remove(0), kafka.records("chunks"));
    assert_eq!(result.header("fatwood.id"), chunked.id);
    assert!(chunks.iter().chain([&result]).flat_map(|it| &it.message.headers).all(|it| it.key != "fatwood.caller"));

    assert_eq!(stream("checked", "all is well").unwrap().finish().unwrap(), "ALL IS WELL");
    // On a stalled machine the head may go out before the outcome.
    let rejected = stream("checked", "the secret is out").and_then(|mut stream| {
        let ending = stream.finish().map(drop);
        assert_eq!(stream.text, "");
        ending
    });
    rejected.unwrap_err().refuses("content_filter", "reject");
}
