"""Small Helm charts, the servers that hand them out, and a line to the cluster that can be cut."""

import base64
import contextlib
import hashlib
import json
import select
import socket
import socketserver
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import stand_in
from kube import Kubernetes

LOGIN = "ada:pass:w0rd-of-the-repository"
VALUES = {
    "pods": True,
    "image": "localhost/busybox:1",
    "isReadyAtOnce": True,
    "after": "",
    "password": "",
    "greeting": "hello",
    "extra": {},
}
SCHEMA = {"properties": {"greeting": {"type": "string"}, "password": {"pattern": "^[^!]*$"}}}
# `after` makes the order observable: the chart does not render until that Deployment is available.
APP = """
{{- with .Values.after }}
{{- if not (dig "status" "availableReplicas" 0 (lookup "apps/v1" "Deployment" $.Release.Namespace .)) }}
{{- fail "installed too early" }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Values.place | default .Release.Namespace }}}
data:
  greeting: {{ .Values.greeting | default .Values.salute | quote }}
  extra: {{ toJson .Values.extra | quote }}
  derived: {{ printf "user:%s" .Values.password | b64enc }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
stringData: {password: {{ quote .Values.password }}}
{{- if .Values.pods }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  replicas: 1
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec:
      terminationGracePeriodSeconds: 0
      securityContext: {runAsUser: 65532, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: www, emptyDir: {}}]
      containers:
      - name: app
        image: {{ .Values.image }}
        imagePullPolicy: Never
        command: [sh, -c, "{{ if .Values.isReadyAtOnce }}touch /www/up; {{ end }}exec httpd -f -p 8080 -h /www"]
        readinessProbe: {httpGet: {path: /up, port: 8080}, periodSeconds: 1, failureThreshold: 2}
        resources: {requests: {cpu: 0.001}}
        volumeMounts: [{name: www, mountPath: /www}]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}
"""
CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.GROUP}
spec:
  group: GROUP
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""
WIDGET = "{apiVersion: GROUP/v1, kind: Widget, metadata: {name: one}}"


def write(folder: Path, version: str, files: dict[str, str]) -> Path:
    """A chart that is named after its folder."""
    metadata = json.dumps({"apiVersion": "v2", "name": folder.name, "version": version})
    for name, text in (files | {"Chart.yaml": metadata}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def app(folder: Path, version: str = "1.0.0") -> Path:
    """From version 2 on, the value `greeting` is called `salute`."""
    renamed = {"greeting": "salute"} if version >= "2" else {}
    values = json.dumps({renamed.get(key, key): value for key, value in VALUES.items()})
    schema = json.dumps({"properties": {renamed.get(k, k): v for k, v in SCHEMA["properties"].items()}})
    files = {"values.yaml": values, "values.schema.json": schema, "templates/app.yaml": APP}
    return write(folder / version / "app", version, files)


@dataclass
class Shelf:
    """One loopback server that is both a chart repository and the reading half of an OCI registry."""

    kubernetes: Kubernetes
    folder: Path
    host: str
    files: dict[str, tuple[str, bytes]]

    def publish(self, version: str) -> None:
        self.kubernetes.helm("package", app(self.folder / "sources", version), "-d", self.folder)
        self.kubernetes.helm("repo", "index", self.folder)
        name = f"app-{version}.tgz"
        for file in "index.yaml", name:
            self.files[f"/charts/{file}"] = "application/octet-stream", (self.folder / file).read_bytes()
        metadata = json.dumps({"apiVersion": "v2", "name": "app", "version": version}).encode()
        config = self._add("blobs", "application/vnd.cncf.helm.config.v1+json", metadata)
        archive = (self.folder / name).read_bytes()
        layer = self._add("blobs", "application/vnd.cncf.helm.chart.content.v1.tar+gzip", archive)
        kind = "application/vnd.oci.image.manifest.v1+json"
        manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]})
        self._add("manifests", kind, manifest.encode())
        self.files[f"/v2/charts/app/manifests/{version}"] = kind, manifest.encode()

    def _add(self, place: str, media_type: str, content: bytes) -> dict[str, Any]:
        self.files[f"/v2/charts/app/{place}/{digest(content)}"] = media_type, content
        return {"mediaType": media_type, "digest": digest(content), "size": len(content)}


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@contextlib.contextmanager
def shelf(kubernetes: Kubernetes, folder: Path) -> Iterator[Shelf]:
    """It demands LOGIN."""
    files: dict[str, tuple[str, bytes]] = {}

    class Handler(stand_in.Handler):
        def do_GET(self) -> None:
            status, (media_type, content) = 200, files.get(self.path, ("", b""))
            if self.headers["authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
                status, content = 401, b""
            elif not content:
                status = 404
            challenge = {"www-authenticate": 'Basic realm="charts"'}
            self.reply(content, media_type, status, **challenge, **{"docker-content-digest": digest(content)})

        do_HEAD = do_GET

    with stand_in.listening(Handler) as server:
        yield Shelf(kubernetes, folder, server.host, files)


@dataclass
class Line:
    kubeconfig: Path
    host: str = ""
    is_cut: bool = False
    requests: int = 0


@contextlib.contextmanager
def line_to(kubernetes: Kubernetes, folder: Path) -> Iterator[Line]:
    """A kubeconfig that leads through a relay to the API server's loopback port."""
    config = json.loads(kubernetes.kubectl("config", "view", "--raw", "--flatten", "-o", "json"))
    cluster = config["clusters"][0]["cluster"]
    port, line = int(cluster["server"].rpartition(":")[2]), Line(folder / "kubeconfig")

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                while not line.is_cut:
                    for end in select.select([self.request, far], [], [], 0.1)[0]:
                        if not (data := end.recv(1 << 16)):
                            return
                        line.requests += end is self.request
                        (self.request if end is far else far).sendall(data)

    with stand_in.listening(Relay) as relay:
        line.host = relay.host
        cluster["server"] = f"https://{line.host}"
        line.kubeconfig.write_text(json.dumps(config))
        yield line
