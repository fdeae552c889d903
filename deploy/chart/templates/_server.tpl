{{- define "pult.secretName" -}}
{{ required "server.secretName must name a Secret with the keys master-key, admin-token and replica-token" .Values.server.secretName }}
{{- end }}

{{- define "pult.databaseSecretName" -}}
{{ .Values.server.database.secretName | default (include "pult.secretName" .) }}
{{- end }}

{{- define "pult.agentNamespace" -}}
{{ .Values.server.agents.namespace | default .Release.Namespace }}
{{- end }}

{{- define "pult.publicUrl" -}}
{{- with .Values.server }}
{{- if .publicUrl }}{{ .publicUrl }}
{{- else if .ingress.enabled }}http{{ if .ingress.tlsSecretName }}s{{ end }}://{{ .ingress.host }}
{{- end }}
{{- end }}
{{- end }}

{{- define "pult.serverEnv" -}}
{{ include "pult.listeningEnv" . }}
- {name: PULT_DATA, value: /var/lib/pult}
- {name: PULT_DRAIN_TIMEOUT, value: {{ int .Values.server.shutdown.drainSeconds }}s}
- {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
- {name: PULT_POD, value: "$(POD_NAMESPACE)/$(POD_NAME)/$(POD_UID)"}
{{- with include "pult.publicUrl" . }}
- {name: PULT_PUBLIC_URL, value: {{ quote . }}}
{{- end }}
{{- if .Values.server.valkey.secretName }}
- name: PULT_VALKEY
  valueFrom:
    secretKeyRef: {name: {{ .Values.server.valkey.secretName | quote }}, key: {{ .Values.server.valkey.key | quote }}}
{{- end }}
{{- end }}

{{- define "pult.controlPlaneEnv" -}}
- {name: HOME, value: /tmp}
- name: PULT_DATABASE
  valueFrom:
    secretKeyRef: {name: {{ include "pult.databaseSecretName" . | quote }}, key: {{ .Values.server.database.key | quote }}}
- {name: PULT_MASTER_KEY_FILE, value: /etc/pult/secrets/master-key}
- {name: PULT_ADMIN_TOKEN_FILE, value: /etc/pult/secrets/admin-token}
- {name: PULT_REPLICA_TOKEN_FILE, value: /etc/pult/secrets/replica-token}
- {name: PULT_IN_CLUSTER, value: "true"}
- {name: PULT_KUBE_INSTANCE, value: {{ include "pult.instance" . | quote }}}
- {name: PULT_AGENT_RUNTIME, value: kubernetes}
- {name: PULT_AGENT_IMAGE, value: {{ include "pult.image" (dict "root" . "own" .Values.server.worker) | quote }}}
- {name: PULT_AGENT_NAMESPACE, value: {{ include "pult.agentNamespace" . | quote }}}
- {name: PULT_AGENT_GATEWAY, value: "http://{{ .Release.Name }}-gateway.{{ .Release.Namespace }}.svc:7400"}
{{- if (.Values.server.runs).pods }}
- {name: PULT_RUN_SERVER, value: "http://{{ .Release.Name }}-api.{{ .Release.Namespace }}.svc:7400"}
{{- end }}
{{- if and .Release.IsUpgrade .Values.server.migration.refusesEmptyDatabase }}
- {name: PULT_REQUIRE_INSTALLATION, value: "true"}
{{- end }}
{{- with .Values.imagePullSecrets }}
- {name: PULT_AGENT_PULL_SECRETS, value: "{{ range $index, $it := . }}{{ if $index }},{{ end }}{{ $it.name }}{{ end }}"}
{{- end }}
{{- with .Values.server.blobs }}
- {name: PULT_BLOBS, value: {{ quote . }}}
{{- end }}
{{- with .Values.server.backupTo }}
- {name: PULT_BACKUP_TO, value: {{ quote . }}}
{{- end }}
{{- end }}

{{- define "pult.replicaEnv" -}}
- {name: PULT_CONTROL_PLANE, value: "http://{{ .Release.Name }}-api.{{ .Release.Namespace }}.svc:7400"}
- {name: PULT_INSECURE, value: "true"}
- name: PULT_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "pult.secretName" . | quote }}, key: replica-token}
{{- end }}
