{{/* Most of these take a dict: root, component, and for a pod `own`, the component's values. */}}

{{- define "pult.instance" -}}
{{ .Values.server.instance | default .Release.Name }}
{{- end }}

{{/* Starts the name of an object that lies outside the release's namespace. */}}
{{- define "pult.clusterName" -}}
pult:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "pult.operator.enabled" -}}
{{ if .Values.operator.enabled }}true{{ end }}
{{- end }}

{{- define "pult.image" -}}
{{ .root.Values.image.repository }}:{{ .own.imageTag | default .root.Values.image.tag | default .root.Chart.AppVersion }}
{{- end }}

{{- define "pult.selector" -}}
app.kubernetes.io/name: pult
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "pult.labels" -}}
{{ include "pult.selector" . }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{- define "pult.metadata" -}}
name: {{ .root.Release.Name }}-{{ .component }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "pult.labels" . | nindent 2 }}
{{- end }}

{{/* Without the chart's version, so that a new chart alone restarts nothing. */}}
{{- define "pult.podMetadata" -}}
{{- $labels := include "pult.selector" . | fromYaml }}
{{- if ne .component "operator" }}
{{- $_ := set $labels "pult.dev/instance" (include "pult.instance" .root) }}
{{- end -}}
labels:
  {{- merge $labels (.own.podLabels | default dict) | toYaml | nindent 2 }}
{{- with .own.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "pult.podSpec" -}}
{{- /* Otherwise a Service named pult-… would set PULT_ variables. */ -}}
enableServiceLinks: false
securityContext:
  {{- merge (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) (.root.Values.podSecurityContext | default dict) | toYaml | nindent 2 }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with pick .own "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "pult.container" -}}
name: pult
image: {{ include "pult.image" . | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  {{- .own.resources | default dict | toYaml | nindent 2 }}
{{- end }}

{{/* Liveness asks nothing of the database or the control plane, so their outage restarts nothing. */}}
{{- define "pult.listening" -}}
ports:
  - {name: http, containerPort: 7400}
  {{- if .hasMesh }}
  - {name: mesh, containerPort: 27199}
  {{- end }}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 1
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 3
  timeoutSeconds: 3
{{- end }}

{{/* Takes a list of variables. The last of a name wins, since server-side apply refuses two. */}}
{{- define "pult.env" -}}
{{- $last := dict }}
{{- range $index, $variable := . }}{{ $_ := set $last $variable.name $index }}{{ end }}
{{- $kept := list }}
{{- range $index, $variable := . }}
{{- if eq $index (get $last $variable.name) }}{{ $kept = append $kept $variable }}{{ end }}
{{- end }}
{{- toYaml $kept }}
{{- end }}

{{- define "pult.listeningEnv" -}}
- {name: PULT_LISTEN, value: "0.0.0.0:7400"}
- {name: PULT_LOG_LEVEL, value: {{ .Values.log.level }}}
- {name: PULT_LOG_FORMAT, value: {{ .Values.log.format }}}
{{- end }}
