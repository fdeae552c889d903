use super::*;
use crate::testing::Draft;

#[tokio::test]
async fn health_names_what_was_loaded() {
    let workload = Workload::start().await;
    let expected = Health {
        name: "assistant-1".into(),
        version: "1.2.3".into(),
        flow_digest: Sha256::of(EXAMPLE),
        gateway_url: workload.gateway.url.clone(),
        in_flight: 0,
    };
    assert_eq!(workload.health().await, expected);
}

#[tokio::test]
async fn what_would_fail_every_call_fails_the_start() {
    let prepare = |flow: &str, edit: fn(&mut WorkloadSpec)| prepare(flow, "http://127.0.0.1", edit);
    let with_python = Draft::example().node("python", "PythonREPLComponent").0.to_string();
    for (folder, key, cause) in [
        (
            prepare(EXAMPLE, |spec| spec.flow_digest = Sha256::of("")),
            Some(KEY),
            "not the flow that was published",
        ),
        (prepare("{", |_| ()), Some(KEY), "cannot parse"),
        (prepare(&with_python, |_| ()), Some(KEY), "needs the component PythonREPLComponent"),
        (prepare(EXAMPLE, |_| ()), None, "PULT_KEY is not set"),
        (prepare(EXAMPLE, |spec| spec.default_model = None), Some(KEY), "no default model"),
        (prepare(EXAMPLE, |spec| spec.gateway_url = "gateway".into()), Some(KEY), "not a plain http:// URL"),
    ] {
        fs::write(folder.path().join(RUNNING_FILE), "of an earlier process").unwrap();
        let error = run_until(folder.path(), LOOPBACK, with_key(key), async {}).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!folder.path().join(RUNNING_FILE).exists());
    }
}

#[tokio::test(start_paused = true)]
async fn a_brief_holder_of_the_lock_is_waited_for_and_another_workload_is_not() {
    let flow = Draft::empty().node("answer", "ChatOutput").set("answer", "input_value", "no model").0;
    let folder = prepare(&flow.to_string(), "", |_| ());
    let holder = fs::File::create(folder.path().join(LOCK_FILE)).unwrap();
    holder.lock().unwrap();
    fs::write(folder.path().join(RUNNING_FILE), "of the holder").unwrap();

    let refused = run_until(folder.path(), LOOPBACK, with_key(None), async {}).await;
    assert!(matches!(refused, Err(WorkloadError::AlreadyRunning(_))));
    assert_eq!(fs::read_to_string(folder.path().join(RUNNING_FILE)).unwrap(), "of the holder");

    let release = async {
        tokio::time::sleep(Duration::from_millis(900)).await;
        drop(holder);
    };
    tokio::join!(run_until(folder.path(), LOOPBACK, with_key(None), async {}), release).0.unwrap();
}

#[tokio::test]
async fn termination_lets_an_open_call_finish_and_then_frees_the_lock() {
    let workload = Workload::start().await;
    workload.gateway.open.send_replace(false);
    let call = tokio::spawn(workload.call("ada", "SendMessage", message("slow")));
    workload.gateway.wait_for_requests(1).await;
    assert_eq!(workload.health().await.in_flight, 1);

    workload.terminate.cancel();
    until(async || workload.anonymous(Method::GET, "/healthz").send().await.err()).await;
    let lock = fs::File::open(workload.folder.path().join(LOCK_FILE)).unwrap();
    assert!(lock.try_lock().is_err());

    workload.gateway.open.send_replace(true);
    assert_eq!(call.await.unwrap()["result"]["task"]["status"]["state"], "TASK_STATE_COMPLETED");
    workload.process.await.unwrap().unwrap();
    lock.try_lock().unwrap();
}

#[tokio::test]
async fn a_workload_leaves_once_its_spec_or_its_lock_is_not_there() {
    for file in [SPEC_FILE, LOCK_FILE] {
        let workload = Workload::start().await;
        fs::remove_file(workload.folder.path().join(file)).unwrap();
        if file == LOCK_FILE {
            fs::write(workload.folder.path().join(file), "").unwrap();
        }
        until(async || workload.process.is_finished().then_some(())).await;
        workload.process.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_caller_who_hangs_up_ends_the_run() {
    let workload = Workload::start().await;
    workload.gateway.open.send_replace(false);
    let call = tokio::spawn(workload.call("ada", "SendMessage", message("never mind")));
    workload.gateway.wait_for_requests(1).await;
    call.abort();
    until(async || (workload.health().await.in_flight == 0).then_some(())).await;
}
