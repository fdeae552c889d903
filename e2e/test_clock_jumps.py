"""Processes whose wall clock jumps forward and back, under libfaketime."""

import signal

import pytest

from hardship import DAY, HOUR, Clock, key, site_in

YEAR = 366 * DAY


@pytest.fixture
def site(tmp_path):
    with site_in(tmp_path) as site:
        yield site


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


def expect_server_at(site, clock, offset):
    """Its own gateway has synced since the jump, so the server has seen it."""
    clock.set(offset)
    earliest, latest = clock.at(0), clock.at(60)

    def has_synced(replicas):
        local = [it for it in replicas["items"] if it["name"].startswith("local-")]
        return all(earliest < it["lastContactAt"] < latest for it in local)

    site.expect("/replicas", has_synced)


def expect_listed(site, request):
    site.expect(f"/activity?requestId={request}", lambda page: len(page["items"]) == 1)


def test_a_jump_past_a_lease_does_not_confirm_what_a_gateway_still_accepts(site, clock):
    site.serve("--verification-timeout", "1s", **clock.variables)
    secret, gateway = site.key("app"), site.replica("gateway")
    gateway.send(signal.SIGSTOP)
    expect_server_at(site, clock, 2 * DAY)
    revocation = site.call("POST", "/keys/app:revoke")
    assert revocation.status_code == 504, "the frozen gateway still has nearly all of its lease"
    assert "gateway-1" in revocation.json()["unconfirmedReplicas"]

    gateway.send(signal.SIGCONT)
    site.expect("/keys/app", lambda key: key["verifiedState"] == "disabled")
    assert site.chat(gateway, secret).status_code == 401


def test_a_step_back_does_not_make_grants_wait_for_a_dead_gateway(site, clock):
    site.serve(**clock.variables)
    site.replica("gateway").end()
    expect_server_at(site, clock, -HOUR)
    assert site.chat(site.server, site.key("app")).status_code == 200


def test_a_gateway_without_its_server_stops_at_its_lease_for_good(site, clock):
    site.serve()
    secret, gateway = site.key("app"), site.replica("gateway", **clock.variables)
    site.server.end()
    clock.set(-DAY)
    assert site.chat(gateway, secret).status_code == 200
    clock.set(2 * DAY)
    assert site.chat(gateway, secret).status_code == 503
    site.expect_log(gateway, "the lease has run out")
    clock.set(0)
    assert site.chat(gateway, secret).status_code == 503
    site.server.start()
    site.expect_chat(gateway, secret, 200)


def test_limits_budgets_and_usage_outlast_a_jump_and_its_correction(site, clock):
    server = site.serve(**clock.variables)
    tier = {"kind": "Tier", "requestsPerMinute": 1000, "tokensPerMinute": 10**6}
    site.apply(
        tier | {"id": "tight", "requestsPerMinute": 1},
        tier | {"id": "thrifty", "budget": {"amount": 1, "period": "month"}},
    )
    limited, budgeted, free = (
        site.key("limited", tierId="tight"),
        site.key("budgeted", tierId="thrifty"),
        site.key("free"),
    )
    assert [site.chat(server, it).status_code for it in (limited, budgeted) * 2] == [200, 200, 429, 429]

    ids = []
    for offset, budget in (-60, 429), (70 * DAY, 200), (0, 429):
        expect_server_at(site, clock, offset)
        site.expect_chat(server, free, 200)
        ids.append(site.chat(server, free).headers["x-request-id"])
        refusal = site.chat(server, limited)
        assert refusal.status_code == 429 and int(refusal.headers["retry-after"]) <= 60
        answer = site.chat(server, budgeted)
        assert answer.status_code == budget and int(answer.headers.get("retry-after", 0)) <= 31 * DAY, offset
    site.requests_of("free", 6)
    for id in ids:
        expect_listed(site, id)


def test_what_has_expired_stays_so_and_the_rest_works_on(site, clock, tmp_path):
    server = site.serve(**clock.variables)
    site.node(**clock.variables)
    site.publish()
    brief, lasting = site.key("brief", expiresAt=clock.at(HOUR)), site.key("lasting", agentIds=["assistant"])
    token = site.do("POST", "/tokens", {"role": "admin", "expiresAt": clock.at(HOUR)})["oneTimeSecret"]
    site.job("long", f"until [ -e {tmp_path}/gate ]; do sleep 0.1; done", timeoutSeconds=120)
    site.expect("/jobs/long", lambda job: job["state"]["results"][0]["status"] == "running")
    site.apply({"kind": "Pipeline", "id": "p"})
    site.do("POST", "/runs", {"id": "r", "pipelineId": "p", "timeoutSeconds": HOUR})
    for number, offset in enumerate([2 * HOUR, -DAY]):
        expect_server_at(site, clock, offset)
        site.expect("/keys/brief", lambda key: key["verifiedState"] == "disabled")
        assert site.chat(server, brief).status_code == site.call("GET", "/me", token=token).status_code == 401
        assert site.chat(server, site.key(f"new-{number}")).status_code == 200
        assert site.ask(lasting).json()["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
        site.job(f"job-{number}", "true")
        assert site.result(f"job-{number}")["status"] == "succeeded"
    (tmp_path / "gate").touch()
    assert site.result("long")["status"] == "succeeded"
    assert site.get("/runs/r")["state"]["status"] == "pending"
    site.run("audit", "verify")


def test_a_schedule_runs_once_for_a_jump_and_finds_its_way_back(site, clock):
    site.serve(**clock.variables)
    action = {"method": "POST", "path": "/namespaces", "body": {}}
    site.apply({"kind": "Schedule", "id": "yearly", "cron": "0 0 29 2 *", "action": action})
    first = site.get("/schedules/yearly")["state"]["nextRunAt"]
    clock.set(20 * YEAR)
    site.expect(
        "/schedules/yearly", lambda it: (it["state"].get("lastRun") or {}).get("outcome") == "succeeded"
    )
    clock.set(0)
    site.expect("/schedules/yearly", lambda it: it["state"]["nextRunAt"] == first)
    assert len(site.get("/audit?action=schedule.run")["items"]) == 1


def test_a_jump_does_not_use_up_what_is_kept(site, clock):
    server = site.serve("--audit-retention", "30d", **clock.variables)
    headers = {"idempotency-key": "before-the-jump-0001"}
    made = site.call("POST", "/keys", key("app"), headers=headers).json()
    request = site.chat(server, made["oneTimeSecret"]).headers["x-request-id"]
    site.requests_of("app", 1)
    audit = site.get("/audit")["items"]

    clock.set(5 * YEAR)
    chores = {"pult.retention", "pult.audit-retention", "pult.replays"}

    def have_run(schedules):
        runs = [it["state"]["lastRun"] for it in schedules["items"] if it["id"] in chores]
        return [run["startedAt"] > clock.at(-DAY) for run in runs] == [True] * 3

    site.expect("/schedules", have_run)
    clock.set(0)
    site.requests_of("app", 1)
    expect_listed(site, request)
    site.get(f"/operations/{made['operationLink'].rpartition('/')[2]}")
    assert site.get("/audit")["items"][-len(audit) :] == audit
    assert site.call("POST", "/keys", key("app"), headers=headers).headers["idempotency-replayed"] == "true"
