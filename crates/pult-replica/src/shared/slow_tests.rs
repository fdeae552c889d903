//! A replica whose Valkey grants everything, and takes its time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pult_api::activity::RequestId;
use pult_api::secret::Sha256;
use pult_api::snapshot::{Entry, ReplicaRole, Table, TierEntry};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::valkey::TIMEOUT;
use crate::testing::{Rig, Script, key};
use crate::{Admitted, Sharing, Ticket, UNLIMITED, Valkey};

/// No word of a command has a line break, so lines are enough to read it.
async fn answer_slowly(mut stream: TcpStream, asked: &AtomicUsize) -> Option<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    loop {
        let count: usize = lines.next_line().await.ok()??.strip_prefix('*')?.parse().ok()?;
        let mut words = Vec::new();
        for _ in 0..count {
            let _length = lines.next_line().await.ok()?;
            words.push(lines.next_line().await.ok()??);
        }
        let mut reply = "+OK\r\n".to_owned();
        if words[0] == "EVALSHA" {
            let pools = words[2].parse::<usize>().ok()? - 3;
            if pools > 0 {
                asked.fetch_add(pools, Ordering::Relaxed);
                tokio::time::sleep(TIMEOUT / 3).await;
            }
            let answer = [0, 100, 100, 0, 0].map(|figure| format!("+{figure}\r\n").repeat(3)).concat();
            reply = format!("*4\r\n:1\r\n:0\r\n*0\r\n*{}\r\n{}", pools * 15, answer.repeat(pools));
        }
        writer.write_all(reply.as_bytes()).await.ok()?;
    }
}

/// Its keys are the numbers below `keys`. It comes with the count of pools that Valkey was asked about.
async fn start(keys: usize) -> (Rig, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let valkey = Valkey::new(&format!("redis://{}", listener.local_addr().unwrap()), None).unwrap();
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            answer_slowly(stream, &counter).await;
        }
    });
    let script = |script: &mut Script| {
        for id in (0..keys).map(|id| id.to_string()) {
            script.set(Table::Key, &id, Some(Entry::Key(key(&id, &["m"]))), None);
        }
    };
    (Rig::sharing(ReplicaRole::Gateway, Some(Sharing { valkey, is_embedded: false }), script).await, asked)
}

fn admit(rig: &Rig, id: usize, tier: &TierEntry) -> Admitted {
    let view = rig.replica.view().unwrap();
    let caller = view.credential(&Sha256::of(id.to_string())).unwrap();
    view.admit(caller, tier, 0, None, Ticket { id: RequestId::next(), operation: "/rerank" }).unwrap()
}

#[tokio::test]
async fn calls_do_not_queue_up_behind_answers_that_each_come_in_time() {
    const KEYS: usize = 3000;
    let (rig, asked) = start(KEYS).await;
    let tier = TierEntry { requests_per_minute: 1000, ..UNLIMITED };
    let calls = (0..KEYS).map(|id| match admit(&rig, id, &tier) {
        Admitted::Later(waiting) => waiting,
        Admitted::Now(_) => panic!("the limit is not shared"),
    });
    let verdicts = calls.collect::<JoinSet<_>>().join_all().await;
    assert!(verdicts.iter().all(Result::is_ok));
    let asked = asked.load(Ordering::Relaxed);
    assert!((1..KEYS).contains(&asked), "Valkey was asked about {asked} keys");
}

#[tokio::test]
async fn a_caller_without_limits_does_not_wait() {
    let (rig, _) = start(1).await;
    assert!(matches!(admit(&rig, 0, &UNLIMITED), Admitted::Now(_)));
}
