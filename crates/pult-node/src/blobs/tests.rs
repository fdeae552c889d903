use pult_api::secret::Sha256;
use tempfile::TempDir;

use super::*;

fn work() -> (TempDir, Work) {
    let folder = TempDir::new().unwrap();
    let work = Work {
        id: "unit".into(),
        folder: folder.path().into(),
        data: folder.path().into(),
        root: None,
        stop: Default::default(),
        is_resumed: false,
        blobs: Arc::default(),
    };
    (folder, work)
}

fn digest(text: &str) -> String {
    format!("sha256:{}", Sha256::of(text))
}

/// One link, which ends after it has sent these. Returns the offset that was asked for.
async fn link(work: &Work, arrivals: Vec<Arrival>) -> u64 {
    let (line, mut asked) = mpsc::channel(1);
    work.blobs.attach(line);
    let Some(FromNode::Fetch(fetch)) = asked.recv().await else { panic!("nothing was asked for") };
    for arrival in arrivals {
        assert!(work.blobs.receive(fetch.transfer, arrival).await);
    }
    fetch.offset
}

async fn fetch(work: &Work, wanted: &str, sent: &'static str) -> io::Result<String> {
    let (digest, arrivals) = (digest(wanted), vec![Arrival::Part(sent.into()), Arrival::End(None)]);
    fs::read_to_string(tokio::join!(work.fetch(&digest), link(work, arrivals)).0?)
}

#[tokio::test]
async fn a_fetch_goes_on_where_its_link_broke_and_is_then_kept() {
    let ((_folder, work), digest) = (work(), digest("abcdef"));
    let links = async {
        let first = link(&work, vec![Arrival::Part("abcd".into())]).await;
        (first, link(&work, vec![Arrival::Part("ef".into()), Arrival::End(None)]).await)
    };
    let (path, offsets) = tokio::join!(work.fetch(&digest), links);
    assert_eq!((fs::read_to_string(path.unwrap()).unwrap(), offsets), ("abcdef".into(), (0, 4)));
    // With no link, and as after a restart.
    let later = Work { blobs: Arc::default(), ..work };
    assert_eq!(fs::read_to_string(later.fetch(&digest).await.unwrap()).unwrap(), "abcdef");
}

#[tokio::test]
async fn other_bytes_are_never_used_whether_they_arrive_or_were_kept() {
    let (_folder, work) = work();
    assert!(fetch(&work, "good", "evil").await.unwrap_err().to_string().contains("another digest"));
    let own = work.blob(&digest("good"));
    assert!(!own.exists());
    fetch(&work, "good", "good").await.unwrap();
    fs::set_permissions(&own, Permissions::from_mode(0o755)).unwrap();
    fs::write(&own, "edited").unwrap();
    fs::set_permissions(&own, Permissions::from_mode(0o555)).unwrap();
    assert_eq!(fetch(&work, "good", "good").await.unwrap(), "good");
}

#[tokio::test]
async fn the_cache_stays_within_its_bound_and_units_keep_their_copies() {
    let (_folder, work) = work();
    for text in ["the first one", "the second one"] {
        fetch(&work, text, text).await.unwrap();
    }
    let kept: Vec<_> =
        fs::read_dir(work.data.join("blobs")).unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(kept, [&*file_name(&digest("the second one"))]);
    assert!(work.blob(&digest("the first one")).exists());
}

#[tokio::test]
async fn a_stop_ends_the_wait_for_a_link() {
    let (_folder, work) = work();
    let digest = digest("x");
    let (fetched, ()) = tokio::join!(work.fetch(&digest), async { work.stop.cancel() });
    assert!(fetched.unwrap_err().to_string().contains("stopped"));
}
