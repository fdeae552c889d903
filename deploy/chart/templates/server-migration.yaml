{{- if and .Values.server.enabled .Values.server.migration.enabled }}
{{- $server := .Values.server }}
{{- $it := dict "root" . "component" "migration" "own" $server.migration }}
{{- $secret := $server.migration.databaseSecretName | default (include "pult.databaseSecretName" .) }}
{{- $database := dict "name" "PULT_DATABASE" "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" $server.database.key)) }}
# No pod is replaced unless this succeeds. The running ones go on, since a migration only adds.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "pult.metadata" $it | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A failed one stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- with $server.migration.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  backoffLimit: {{ int $server.migration.backoffLimit }}
  activeDeadlineSeconds: {{ int $server.migration.deadlineSeconds }}
  template:
    metadata:
      {{- include "pult.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "pult.podSpec" $it | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - args: [migrate, --data, /tmp{{ if and .Release.IsUpgrade $server.migration.refusesEmptyDatabase }}, --existing{{ end }}]
          {{- include "pult.container" $it | nindent 10 }}
          env:
            {{- include "pult.env" (concat (list $database) $server.env ($server.migration.env | default list)) | nindent 12 }}
          {{- with $server.volumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $server.volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
