# Written by `pult operator crds`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: platforms.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: Platform
    plural: platforms
    categories:
    - pult
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Topology
      type: string
      jsonPath: .spec.topology
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: An installation of pult. Deleting it keeps its volumes and Secrets.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              topology:
                type: string
                enum:
                - growth
                - enterprise
                description: "growth: one replica of each part. enterprise: three or more, over zones, with disruption budgets."
                default: growth
              image:
                type: string
                description: pult's image. Left out, it is the operator's default, and follows that.
                minLength: 1
              imagePullPolicy:
                type: string
                enum:
                - Always
                - IfNotPresent
                - Never
              imagePullSecrets:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                  required:
                  - name
              masterKeySecret:
                type: string
                description: >-
                  A Secret with the key master.key. Left out, NAME-master-key is made, and never
                  deleted.
              restoreFrom:
                type: string
                description: A PlatformRestore. A new Platform does not start before that has filled it.
              database:
                type: object
                properties:
                  urlFrom:
                    type: object
                    properties:
                      name:
                        type: string
                        description: A Secret in this namespace.
                      key:
                        type: string
                    required:
                    - name
                    - key
                    description: Holds postgres://USER:PASSWORD@HOST/DATABASE.
                required:
                - urlFrom
                description: An external PostgreSQL. Adding it moves the data there.
              s3:
                type: object
                properties:
                  url:
                    type: string
                    description: s3://BUCKET/PREFIX
                    pattern: ^s3://[A-Za-z0-9._-]+(/[^/]+)*/?$
                  secretName:
                    type: string
                    description: >-
                      A Secret whose keys are AWS_ variables, such as AWS_ACCESS_KEY_ID and
                      AWS_ENDPOINT_URL.
                required:
                - url
                description: An external blob store. Adding or changing it copies the blobs there.
              postgres:
                type: object
                properties:
                  image:
                    type: string
                    minLength: 1
                  volume:
                    type: object
                    properties:
                      size:
                        type: string
                        description: Such as 20Gi. It can grow, if the storage class allows that.
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                      storageClassName:
                        type: string
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                description: The managed PostgreSQL, without database.
              blobs:
                type: object
                properties:
                  size:
                    type: string
                    description: Such as 20Gi. It can grow, if the storage class allows that.
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                  storageClassName:
                    type: string
                description: The volume for blobs, without s3.
              valkey:
                type: object
                properties:
                  urlFrom:
                    type: object
                    properties:
                      name:
                        type: string
                        description: A Secret in this namespace.
                      key:
                        type: string
                    required:
                    - name
                    - key
                    description: Holds the URL of an external Valkey or Redis. Left out, one is managed.
                  image:
                    type: string
                    minLength: 1
                  volume:
                    type: object
                    properties:
                      size:
                        type: string
                        description: Such as 20Gi. It can grow, if the storage class allows that.
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                      storageClassName:
                        type: string
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
              api:
                type: object
                properties:
                  replicas:
                    type: integer
                    minimum: 1
                    maximum: 1000
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  env:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                        valueFrom:
                          description: As in a container's env.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                    description: It wins over the Platform's env.
                description: The management API and the console.
              worker:
                type: object
                properties:
                  replicas:
                    type: integer
                    minimum: 1
                    maximum: 1000
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  env:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                        valueFrom:
                          description: As in a container's env.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                    description: It wins over the Platform's env.
              gateway:
                type: object
                properties:
                  replicas:
                    type: integer
                    minimum: 1
                    maximum: 1000
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  env:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                        valueFrom:
                          description: As in a container's env.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                    description: It wins over the Platform's env.
              registry:
                type: object
                properties:
                  replicas:
                    type: integer
                    minimum: 1
                    maximum: 1000
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  env:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                        valueFrom:
                          description: As in a container's env.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                    description: It wins over the Platform's env.
              ingress:
                type: object
                properties:
                  host:
                    type: string
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                  className:
                    type: string
                  tlsSecretName:
                    type: string
                    description: With it, the host speaks HTTPS.
                  annotations:
                    type: object
                    additionalProperties:
                      type: string
                required:
                - host
                description: One host for the console, the API, models and agents.
              loadBalancer:
                type: object
                properties:
                  parts:
                    type: array
                    items:
                      type: string
                      enum:
                      - api
                      - gateway
                      - registry
                    minItems: 1
                  className:
                    type: string
                  sourceRanges:
                    type: array
                    items:
                      type: string
                  annotations:
                    type: object
                    additionalProperties:
                      type: string
                required:
                - parts
                description: >-
                  A Service of the type LoadBalancer for each of some parts, on port 7400. The
                  pods speak plain HTTP.
              env:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    value:
                      type: string
                    valueFrom:
                      description: As in a container's env.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                description: More settings, for all of pult's pods but agents.
              files:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                  required:
                  - name
                description: >-
                  Secrets whose keys become files in /etc/pult/files/SECRET, such as authorities'
                  certificates.
              serviceAccountName:
                type: string
                description: >-
                  For the control plane. Left out, NAME-server is made. Either gets the rights to
                  run agents.
              nodeSelector:
                type: object
                additionalProperties:
                  type: string
              tolerations:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              affinity:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: For pult's pods.
              priorityClassName:
                type: string
              podAnnotations:
                type: object
                additionalProperties:
                  type: string
              requireZones:
                type: boolean
                description: >-
                  In enterprise, leave a pod pending rather than spread unevenly. Nodes then need
                  the zone label.
                default: false
              shutdownDelaySeconds:
                type: integer
                minimum: 0
                description: >-
                  How long a pod that is being replaced still accepts calls, until all routes to
                  it are gone. 5 by default.
                maximum: 600
              drainSeconds:
                type: integer
                minimum: 1
                description: How long open calls then get to finish. 30 by default.
                maximum: 86400
            x-kubernetes-validations:
            - rule: self.topology != 'enterprise' || has(self.database) && has(self.s3)
              message: the topology enterprise needs database and s3
            - rule: >-
                self.topology != 'enterprise' || ((!has(self.api) || !has(self.api.replicas) ||
                self.api.replicas >= 3) && (!has(self.worker) || !has(self.worker.replicas) ||
                self.worker.replicas >= 3) && (!has(self.gateway) || !has(self.gateway.replicas)
                || self.gateway.replicas >= 3) && (!has(self.registry) ||
                !has(self.registry.replicas) || self.registry.replicas >= 3))
              message: the topology enterprise needs 3 or more replicas of each part
            - rule: self.topology == 'enterprise' || !has(self.worker)
              message: in the topology growth, api is also the worker
            - rule: "!has(self.restoreFrom) || has(self.masterKeySecret)"
              message: restoreFrom needs masterKeySecret, since no backup holds the master key
          status:
            type: object
            properties:
              image:
                type: string
                description: The image that all pods ran when the Platform was last ready.
              database:
                type: string
                description: "Where the data is now: managed or external."
              blobs:
                type: string
                description: "Where the blobs are now: volume, or a place in S3."
              apiUrl:
                type: string
              gatewayUrl:
                type: string
              registryUrl:
                type: string
              url:
                type: string
                description: Of the ingress.
              observedGeneration:
                type: integer
                format: int64
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                    lastTransitionTime:
                      type: string
                      format: date-time
            default:
              observedGeneration: -1
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$')
          message: a Platform's name is 1 to 40 of a-z, 0-9 and -, and starts with a letter
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: platformbackups.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: PlatformBackup
    plural: platformbackups
    categories:
    - pult
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Platform
      type: string
      jsonPath: .spec.platform
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: One backup of a Platform, without its master key. Deleting it keeps the file.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: A Platform in this namespace.
              s3:
                type: object
                properties:
                  url:
                    type: string
                    description: s3://BUCKET/PREFIX
                    pattern: ^s3://[A-Za-z0-9._-]+(/[^/]+)*/?$
                  secretName:
                    type: string
                    description: >-
                      A Secret whose keys are AWS_ variables, such as AWS_ACCESS_KEY_ID and
                      AWS_ENDPOINT_URL.
                required:
                - url
                description: The file goes under this prefix.
              claimName:
                type: string
                description: >-
                  Or it goes to this PersistentVolumeClaim. Left out, that is PLATFORM-backups,
                  which is made if it is missing.
              volume:
                type: object
                properties:
                  size:
                    type: string
                    description: Such as 20Gi. It can grow, if the storage class allows that.
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                  storageClassName:
                    type: string
                description: How to make that one.
            required:
            - platform
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: a backup cannot be changed; make another
            - rule: "!(has(self.s3) && (has(self.claimName) || has(self.volume)))"
              message: a backup goes to s3 or to a volume
          status:
            type: object
            properties:
              location:
                type: object
                properties:
                  file:
                    type: string
                    description: Its name under the prefix, or in the volume.
                    pattern: ^[A-Za-z0-9_][A-Za-z0-9._-]*$
                  s3:
                    type: object
                    properties:
                      url:
                        type: string
                        description: s3://BUCKET/PREFIX
                        pattern: ^s3://[A-Za-z0-9._-]+(/[^/]+)*/?$
                      secretName:
                        type: string
                        description: >-
                          A Secret whose keys are AWS_ variables, such as AWS_ACCESS_KEY_ID and
                          AWS_ENDPOINT_URL.
                    required:
                    - url
                  claimName:
                    type: string
                required:
                - file
                description: As a PlatformRestore's spec.location takes it.
              masterKeySecret:
                type: string
                description: The Secret with the key that a restore needs. The backup does not hold it.
              completedAt:
                type: string
                description: When the file was written and verified.
              size:
                type: integer
                minimum: 0
                description: In bytes.
              lostBlobs:
                type: integer
                minimum: 0
                description: How many blobs it lacks, since they were missing or damaged in the blob store.
              failure:
                type: string
              observedGeneration:
                type: integer
                format: int64
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                    lastTransitionTime:
                      type: string
                      format: date-time
            default:
              observedGeneration: -1
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 55
          message: the name has at most 55 characters
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: platformrestores.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: PlatformRestore
    plural: platformrestores
    categories:
    - pult
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Platform
      type: string
      jsonPath: .spec.platform
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Fills a new Platform from a backup. It overwrites nothing.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: A new Platform in this namespace, whose spec.restoreFrom names this restore.
              backup:
                type: string
                description: A PlatformBackup in this namespace.
              location:
                type: object
                properties:
                  file:
                    type: string
                    description: Its name under the prefix, or in the volume.
                    pattern: ^[A-Za-z0-9_][A-Za-z0-9._-]*$
                  s3:
                    type: object
                    properties:
                      url:
                        type: string
                        description: s3://BUCKET/PREFIX
                        pattern: ^s3://[A-Za-z0-9._-]+(/[^/]+)*/?$
                      secretName:
                        type: string
                        description: >-
                          A Secret whose keys are AWS_ variables, such as AWS_ACCESS_KEY_ID and
                          AWS_ENDPOINT_URL.
                    required:
                    - url
                  claimName:
                    type: string
                required:
                - file
                description: Or any backup's file.
              confirmReplicas:
                type: boolean
                description: |-
                  Asserts that no gateway or registry of the original serves this installation's callers any more.
                  Until this, or `pult replica confirm`, no revocation is reported done.
                default: false
            required:
            - platform
            x-kubernetes-validations:
            - rule: has(self.backup) != has(self.location)
              message: name either backup or location
            - rule: "!has(self.location) || has(self.location.s3) != has(self.location.claimName)"
              message: a location has either s3 or claimName
            - rule: >-
                self.platform == oldSelf.platform && (!has(self.backup) || self.backup == oldSelf.backup) &&
                has(self.location) == has(oldSelf.location) && (!has(self.location) || self.location ==
                oldSelf.location)
              message: only confirmReplicas can be changed
          status:
            type: object
            properties:
              loadedAt:
                type: string
                description: When the data was in the new database.
              confirmedAt:
                type: string
                description: When the list of replicas was confirmed.
              failure:
                type: string
              observedGeneration:
                type: integer
                format: int64
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                    lastTransitionTime:
                      type: string
                      format: date-time
            default:
              observedGeneration: -1
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 55
          message: the name has at most 55 characters
