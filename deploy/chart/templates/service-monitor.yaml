{{- if .Values.serviceMonitor.enabled }}
{{- $monitor := .Values.serviceMonitor }}
{{- range $name, $components := dict "operator" (list "operator") "server" (list "api" "worker" "gateway" "registry") }}
{{- if (get $.Values $name).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "pult.labels" (dict "root" $ "component" $name) | fromYaml) $monitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pult
      app.kubernetes.io/instance: {{ $.Release.Name | quote }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: {{ toJson $components }}}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ $monitor.interval | quote }}
      {{- if eq $name "server" }}
      authorization:
        credentials:
          name: {{ required "serviceMonitor.tokenSecretName must name a Secret with an admin's token, which /metrics demands" $monitor.tokenSecretName | quote }}
          key: {{ $monitor.tokenKey | quote }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
