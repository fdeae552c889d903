{{- if and .Values.server.enabled .Values.server.ingress.enabled }}
{{- $ingress := .Values.server.ingress }}
{{- $host := required "server.ingress.host is required with server.ingress.enabled" $ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "pult.metadata" (dict "root" . "component" "server") | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- range $path, $component := dict "/" "api" "/v1" "gateway" "/agent-registry" "registry" }}
          - path: {{ $path }}
            pathType: Prefix
            backend:
              service: {name: {{ $.Release.Name }}-{{ $component }}, port: {name: http}}
          {{- end }}
{{- end }}
