//! The gateway's reader of a provider's event stream.

use std::ops::ControlFlow;

use pult_gateway::parsers::{Event, Findings, Splitter, write_event};

use crate::json::is_well_formed;
use crate::{Target, bytes_of, pieces};

pub const TARGET: Target = Target {
    name: "events",
    check,
    seeds: || {
        bytes_of(&[
            "\u{feff}: ping\r\n\r\nevent: a\rdata: {\"type\":\r\ndata:\"a\"}\r\r",
            "data: {\"model\":\"m\",\"choices\":[{\"delta\":{\"content\":\"é\"},\"finish_reason\":\"stop\"}]}\n\n",
            "data: {\"usage\":{\"prompt_tokens\":3,\"completion_tokens\":4,\"total_tokens\":9}}\n\ndata: [DONE]\n\n",
            "event: d\ndata: {\"delta\":{\"text\":\"a\"},\"message\":{\"usage\":{\"input_tokens\":1}}}\n\n",
        ])
    },
    words: concat!(
        "data:|event:|id:|:|\n|\r|\r\n|\n\n|\u{feff}| |\u{c}|18446744073709551615|",
        r#""error":{},|"stop_reason":"a",|"cache_read_input_tokens":2,|"iterations":[{"type":"compaction"}],"#,
    ),
};

/// A name and data, or nothing for a comment.
type Seen = Option<(Vec<u8>, Vec<u8>)>;

fn check(stream: &[u8]) -> bool {
    let whole = read([stream]);
    assert_eq!(read(pieces(stream)), whole);
    assert_eq!(read(stream.chunks(1)), whole);

    for (name, data) in whole.0.iter().flatten() {
        // The caller gets each event as the gateway writes it anew.
        let mut written = Vec::new();
        write_event(&mut written, name, &[data]);
        assert_eq!(read([&written[..]]), (vec![Some((name.clone(), data.trim_ascii().to_vec()))], 0));

        if let Ok(findings) = Findings::scan(data) {
            assert!(is_well_formed(data, usize::MAX));
            assert!(findings.model_at.is_none_or(|at| is_well_formed(&data[at], usize::MAX)));
        }
    }
    whole.0.iter().any(Option::is_some)
}

/// Also gives how many bytes wait for the end of their event.
fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Seen>, usize) {
    let (mut splitter, mut seen) = (Splitter::default(), Vec::new());
    for piece in pieces {
        splitter.input().extend_from_slice(piece);
        let _ = splitter.split(|event| {
            seen.push(match event {
                Event::Data { name, data } => Some((name.to_vec(), data.to_vec())),
                Event::Comment => None,
            });
            ControlFlow::<()>::Continue(())
        });
    }
    (seen, splitter.held())
}
