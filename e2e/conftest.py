import contextlib
import json
import secrets
import ssl
from dataclasses import dataclass

import httpx
import openai
import pytest
import trustme

import backing
import browser
import kube
import mocks
import platforms
from services import PULT, ROOT, Upstream, free_port, running, serving

pytest_plugins = ["lanes"]

PLATFORM = """
- {{kind: Tier, id: standard, requestsPerMinute: 600, tokensPerMinute: 200000}}
- {{kind: Tier, id: tight, requestsPerMinute: 1, tokensPerMinute: 200000}}
- {{kind: Provider, id: llama, adapter: openai, endpoint: "{url}/v1", credentialFrom: {{env: LLAMA_KEY}}}}
- {{kind: Provider, id: keyless, adapter: openai, endpoint: "{url}/v1"}}
- {{kind: Model, id: chat, gatewayName: team/chat, providerId: llama, upstreamModel: smol,
    price: {{input: 2, output: 10}}}}
- {{kind: Model, id: keyless, gatewayName: keyless, providerId: keyless, upstreamModel: smol}}
- {{kind: Provider, id: llama-messages, adapter: anthropic, endpoint: "{url}",
    credentialFrom: {{env: LLAMA_KEY}}}}
- {{kind: Model, id: messages, gatewayName: team/messages, providerId: llama-messages, upstreamModel: smol}}
- {{kind: AgentPublicationPolicy, desiredState: enabled, tierId: standard, modelIds: [chat]}}
"""


@pytest.fixture(scope="session")
def upstream(tmp_path_factory):
    port, key = free_port(), secrets.token_hex(16)
    url = f"http://127.0.0.1:{port}"
    options = ["--api-key", key, "--embeddings", "--pooling", "mean"]
    # Greedy sampling gives the same answer each time. One thread is quickest on a busy machine.
    options += ["--top-k", "1", "--threads", "1", "--predict", "48"]
    options += ["--chat-template-file", ROOT / "e2e/tools.jinja"]
    command = [ROOT / "tools/test-model", "serve", str(port), *options]
    with running(command, tmp_path_factory.mktemp("model"), lambda: httpx.get(f"{url}/health")):
        yield Upstream(url, key)


@pytest.fixture(scope="session")
def server(upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with serving(folder) as server:
        server.run("apply", "-f", "-", stdin=PLATFORM.format(url=upstream.url), LLAMA_KEY=upstream.key)
        yield server
    log = (folder / "output.log").read_text()
    assert upstream.key not in log and upstream.url not in log and "cpk_" not in log


@pytest.fixture(scope="session")
def mock_providers(server):
    """Each provider has one model of its own name."""
    with mocks.serving() as mock:
        documents = []
        for id, path, settings in [
            ("anthropic", "anthropic", {"adapter": "anthropic"}),
            ("azure", "azure", {"adapter": "azure-openai"}),
            ("azure-dated", "azure", {"adapter": "azure-openai", "apiVersion": mocks.API_VERSION}),
            ("openai", "openai/v1", {"adapter": "openai"}),
        ]:
            access = {"endpoint": f"{mock.url}/{path}", "credentialFrom": {"env": "MOCK_KEY"}}
            offer = {"gatewayName": id, "providerId": id, "upstreamModel": mocks.MODEL}
            price = {"input": 3, "cachedInput": 0.3, "output": 15}
            documents.append({"kind": "Provider", "id": id} | settings | access)
            documents.append({"kind": "Model", "id": id, "price": price} | offer)
        server.run("apply", "-f", "-", stdin=json.dumps(documents), MOCK_KEY=mocks.KEY)
        yield mock


@pytest.fixture
def mock(mock_providers):
    for record in mock_providers.replies, mock_providers.requests, mock_providers.faults:
        record.clear()
    yield mock_providers
    assert mock_providers.faults == []


@dataclass
class Gateway:
    url: str
    trust: ssl.SSLContext

    def client(self, secret):
        http = openai.DefaultHttpxClient(verify=self.trust)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=secret, max_retries=0, http_client=http)


@contextlib.contextmanager
def replica(server, folder, tls):
    address, trust = f"127.0.0.1:{free_port()}", ssl.create_default_context()
    command = [PULT, "gateway", "--control-plane", server.url, "--data", folder / "data", "--listen", address]
    if tls:
        authority = trustme.CA()
        authority.configure_trust(trust)
        certificate = authority.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        certificate.private_key_pem.write_to_path(folder / "key.pem")
        command += ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    url = f"{'https' if tls else 'http'}://{address}"
    token = server.run("token", "create", "--role", "replica")
    with running(command, folder, lambda: httpx.get(f"{url}/readyz", verify=trust), PULT_TOKEN=token):
        yield Gateway(url, trust)


@pytest.fixture(scope="module", params=["embedded", "replica", "replica-over-tls"])
def gateway(request, server, tmp_path_factory):
    if request.param == "embedded":
        yield Gateway(server.url, ssl.create_default_context())
    else:
        with replica(server, tmp_path_factory.mktemp("gateway"), request.param.endswith("tls")) as gateway:
            yield gateway


@pytest.fixture(scope="module")
def chromium():
    """For one file, since no test can start an event loop while Playwright's runs."""
    with browser.chromium() as started:
        yield started


@pytest.fixture
def visit(chromium):
    """Gives a new browser on a server's console."""
    with contextlib.ExitStack() as visitors:
        yield lambda server: visitors.enter_context(browser.visiting(chromium, server))


@pytest.fixture
def fresh(tmp_path):
    """A server on which nothing has been set up."""
    with serving(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with backing.started("postgres", tmp_path_factory.mktemp("postgres")) as service:
        yield service


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    with backing.started("temporal", tmp_path_factory.mktemp("temporal")) as service:
        yield service


@pytest.fixture(scope="session")
def valkey(tmp_path_factory):
    with backing.started("valkey", tmp_path_factory.mktemp("valkey")) as service:
        yield service


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with backing.started("s3", tmp_path_factory.mktemp("s3")) as service:
        yield service


@pytest.fixture(scope="session")
def kubernetes():
    with kube.started() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def operator(kubernetes, tmp_path_factory):
    with platforms.installed(kubernetes, tmp_path_factory.mktemp("volumes")) as operator:
        yield operator


@pytest.fixture(scope="session")
def platform(operator):
    """Of the topology growth. Whoever changes it leaves it ready."""
    platform = operator.platform("main")
    platform.wait("platform", "main")
    return platform
