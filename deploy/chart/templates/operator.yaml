{{- define "pult.operatorEnv" -}}
{{ include "pult.listeningEnv" . }}
- {name: PULT_IN_CLUSTER, value: "true"}
- {name: PULT_IMAGE, value: {{ include "pult.image" (dict "root" . "own" dict) | quote }}}
{{- with .Values.operator }}
- {name: PULT_RESYNC, value: {{ .resync | quote }}}
{{- with .postgresImage }}
- {name: PULT_POSTGRES_IMAGE, value: {{ quote . }}}
{{- end }}
{{- with .valkeyImage }}
- {name: PULT_VALKEY_IMAGE, value: {{ quote . }}}
{{- end }}
{{- with .watchNamespaces }}
- {name: PULT_WATCH_NAMESPACE, value: {{ join "," . | quote }}}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.operator.enabled }}
{{- $it := dict "root" . "component" "operator" "own" .Values.operator }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pult.metadata" $it | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pult.metadata" $it | nindent 2 }}
spec:
  # The operator takes no lease, so two must not run at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "pult.selector" $it | nindent 6 }}
  template:
    metadata:
      {{- include "pult.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "pult.podSpec" $it | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-operator
      terminationGracePeriodSeconds: 10
      containers:
        - args: [operator]
          {{- include "pult.container" $it | nindent 10 }}
          {{- include "pult.listening" . | nindent 10 }}
          env:
            {{- include "pult.env" (concat (include "pult.operatorEnv" . | fromYamlArray) .Values.operator.env) | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "pult.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "pult.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 7400, targetPort: http}
{{- end }}
