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
                self.platform == oldSelf.platform && (!has(self.backup) || self.backup ==
                oldSelf.backup) && has(self.location) == has(oldSelf.location) && (!has(self.location)
                || self.location == oldSelf.location)
              message: only confirmReplicas can be changed
          status:
            type: object
            properties:
              platformUid:
                type: string
                description: Of the Platform that it fills.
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshingresses.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: MeshIngress
    plural: meshingresses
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
    - name: Address
      type: string
      jsonPath: .status.address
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
        description: Exposes TCP 27199 of a Platform, the port that nodes dial.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: The Platform, in the same namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
              type:
                type: string
                enum:
                - LoadBalancer
                - NodePort
                - ClusterIP
                - Ingress
                description: "`Ingress` needs a controller that passes TLS through, and serves on port 443."
                default: LoadBalancer
              host:
                type: string
                description: The name or address by which nodes reach it.
                minLength: 1
                maxLength: 253
              className:
                type: string
                description: The Ingress's class.
              nodePort:
                type: integer
                minimum: 1
                maximum: 65535
              sourceRanges:
                type: array
                items:
                  type: string
                description: The networks that the load balancer admits, such as 192.0.2.0/24.
              annotations:
                type: object
                additionalProperties:
                  type: string
                description: For the Ingress, or with any other type for the Service.
            required:
            - platform
            x-kubernetes-validations:
            - rule: self.type != 'Ingress' || has(self.host)
              message: the type Ingress needs a host
            - rule: self.type == 'Ingress' || !has(self.className)
              message: className is only for the type Ingress
            - rule: self.type in ['NodePort', 'LoadBalancer'] || !has(self.nodePort)
              message: nodePort is only for the types NodePort and LoadBalancer
            - rule: self.type == 'LoadBalancer' || !has(self.sourceRanges)
              message: sourceRanges is only for the type LoadBalancer
          status:
            type: object
            properties:
              address:
                type: string
                description: >-
                  What nodes dial, as HOST:PORT. With the type NodePort and no host, it is :PORT,
                  on any node of the cluster.
              listeners:
                type: integer
                minimum: 0
                description: The ready pods that listen behind it.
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
        - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,56}[a-z0-9])?$')
          message: the name must be at most 58 of a-z, 0-9 and -, and start with a letter
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tiers.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: Tier
    plural: tiers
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
    - name: Requests/min
      type: string
      jsonPath: .spec.requestsPerMinute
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
        description: Limits in a Platform, which count for each key of the tier.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: The Platform, in the same namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              id:
                type: string
                description: Its id in the Platform. Left out, it is the name of this resource.
                maxLength: 63
                pattern: ^[a-z0-9._-]*[a-z0-9_-][a-z0-9._-]*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              labels:
                type: object
                additionalProperties:
                  type: string
                description: Its labels in the Platform.
              adopt:
                type: boolean
                description: Take over what the Platform already has under this id.
                default: false
              deletionPolicy:
                type: string
                enum:
                - Delete
                - Keep
                description: What happens in the Platform when this resource is deleted.
                default: Delete
              displayName:
                type: string
                description: Left empty, it is the id.
              requestsPerMinute:
                type: integer
                minimum: 1
                maximum: 1000000000000
              tokensPerMinute:
                type: integer
                minimum: 1
                maximum: 1000000000000
              maxConcurrentRequests:
                type: integer
                minimum: 1
              budget:
                type: object
                properties:
                  amount:
                    type: number
                    minimum: 0
                    description: In the unit of the models' prices.
                  period:
                    type: string
                    pattern: ^(minute|hour|day|week|month|year|total|[1-9][0-9]*[dhm])$
                    default: month
                  scope:
                    type: string
                    enum:
                    - key
                    - owner
                    description: "Whose spending counts: each key's own, or that of all the keys of its owner."
                    default: key
                required:
                - amount
                description: >-
                  What may be spent in each period. Once it is, calls are refused until the next
                  one.
            required:
            - platform
            - requestsPerMinute
            - tokensPerMinute
            x-kubernetes-validations:
            - rule: has(self.id) == has(oldSelf.id)
              message: id cannot be changed
          status:
            type: object
            properties:
              id:
                type: string
                description: Its id in the Platform. It is set before the first command is sent.
              createdAt:
                type: string
                description: >-
                  When the Platform made the resource. It tells this one from a later one with
                  the same id.
              revision:
                type: integer
                description: The resource's revision when it was last seen to match.
              digest:
                type: string
                description: A digest of what it matched.
              credentialVersion:
                type: string
                description: Stands for the version of the Secret whose credential it then had.
              attempted:
                type: string
                description: A digest of what the commands since then were for.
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
        - rule: has(self.spec.id) || self.metadata.name.size() <= 63
          message: a name of more than 63 characters needs a spec.id
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: providers.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: Provider
    plural: providers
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
    - name: Adapter
      type: string
      jsonPath: .spec.adapter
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
        description: A service that runs models for a Platform.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: The Platform, in the same namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              id:
                type: string
                description: Its id in the Platform. Left out, it is the name of this resource.
                maxLength: 63
                pattern: ^[a-z0-9._-]*[a-z0-9_-][a-z0-9._-]*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              labels:
                type: object
                additionalProperties:
                  type: string
                description: Its labels in the Platform.
              adopt:
                type: boolean
                description: Take over what the Platform already has under this id.
                default: false
              deletionPolicy:
                type: string
                enum:
                - Delete
                - Keep
                description: What happens in the Platform when this resource is deleted.
                default: Delete
              credentialFrom:
                type: object
                properties:
                  secretKeyRef:
                    type: object
                    properties:
                      name:
                        type: string
                      key:
                        type: string
                    required:
                    - name
                    - key
                    description: A Secret in the same namespace.
                required:
                - secretKeyRef
                description: The provider's API key. A change of the Secret is followed.
              displayName:
                type: string
                description: Left empty, it is the id.
              adapter:
                type: string
                enum:
                - openai
                - anthropic
                - azure-openai
                - echo
                description: The protocol that a provider speaks.
              endpoint:
                type: string
                description: >-
                  The base URL, such as `https://api.openai.com/v1`. The `echo` adapter needs
                  none.
              apiVersion:
                type: string
                description: "For `azure-openai`: with it, pult uses the dated API and its deployments; without it, `/openai/v1`."
              priority:
                type: integer
                description: >-
                  Sent as each request's `priority`, which vLLM schedules by. A caller's own is
                  always dropped.
              timeouts:
                type: object
                properties:
                  connectSeconds:
                    type: number
                    description: For opening a connection.
                  firstByteSeconds:
                    type: number
                    description: >-
                      From sending the request to the answer's start, which for a stream is its first
                      event.
                  idleSeconds:
                    type: number
                    description: The longest pause within an answer.
                description: A route's come before its provider's, and those before the gateway's settings.
              desiredState:
                type: string
                enum:
                - enabled
                - disabled
                default: enabled
            required:
            - platform
            - adapter
            x-kubernetes-validations:
            - rule: has(self.id) == has(oldSelf.id)
              message: id cannot be changed
          status:
            type: object
            properties:
              id:
                type: string
                description: Its id in the Platform. It is set before the first command is sent.
              createdAt:
                type: string
                description: >-
                  When the Platform made the resource. It tells this one from a later one with
                  the same id.
              revision:
                type: integer
                description: The resource's revision when it was last seen to match.
              digest:
                type: string
                description: A digest of what it matched.
              credentialVersion:
                type: string
                description: Stands for the version of the Secret whose credential it then had.
              attempted:
                type: string
                description: A digest of what the commands since then were for.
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
        - rule: has(self.spec.id) || self.metadata.name.size() <= 63
          message: a name of more than 63 characters needs a spec.id
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: models.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: Model
    plural: models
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
    - name: Gateway name
      type: string
      jsonPath: .spec.gatewayName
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
        description: A provider's model, under the name that a Platform's callers use.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: The Platform, in the same namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              id:
                type: string
                description: Its id in the Platform. Left out, it is the name of this resource.
                maxLength: 63
                pattern: ^[a-z0-9._-]*[a-z0-9_-][a-z0-9._-]*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              labels:
                type: object
                additionalProperties:
                  type: string
                description: Its labels in the Platform.
              adopt:
                type: boolean
                description: Take over what the Platform already has under this id.
                default: false
              deletionPolicy:
                type: string
                enum:
                - Delete
                - Keep
                description: What happens in the Platform when this resource is deleted.
                default: Delete
              gatewayName:
                type: string
                description: What callers send as `model`. It is unique, and never changes.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              providerId:
                type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              upstreamModel:
                type: string
                description: The provider's name for it. Left out, it is `gatewayName`.
              profile:
                type: string
                enum:
                - internal
                - external
                description: Whether prompts stay inside the company.
                default: internal
              desiredState:
                type: string
                enum:
                - enabled
                - disabled
                default: enabled
              price:
                type: object
                properties:
                  input:
                    type: number
                    minimum: 0
                    default: 0
                  output:
                    type: number
                    minimum: 0
                    default: 0
                  cachedInput:
                    type: number
                    minimum: 0
                    description: >-
                      For input that the provider read from its cache. Left out, it costs the same as
                      other input.
                  cacheWriteInput:
                    type: number
                    minimum: 0
                    description: >-
                      For input that the provider wrote to its cache. Left out, it costs the same as
                      other input.
                description: What a million tokens cost.
              defaultMaxTokens:
                type: integer
                minimum: 0
                description: >-
                  Sent to an Anthropic provider, which requires `max_tokens`, when the caller
                  sets none.
            required:
            - platform
            - gatewayName
            - providerId
            x-kubernetes-validations:
            - rule: has(self.id) == has(oldSelf.id)
              message: id cannot be changed
          status:
            type: object
            properties:
              id:
                type: string
                description: Its id in the Platform. It is set before the first command is sent.
              createdAt:
                type: string
                description: >-
                  When the Platform made the resource. It tells this one from a later one with
                  the same id.
              revision:
                type: integer
                description: The resource's revision when it was last seen to match.
              digest:
                type: string
                description: A digest of what it matched.
              credentialVersion:
                type: string
                description: Stands for the version of the Secret whose credential it then had.
              attempted:
                type: string
                description: A digest of what the commands since then were for.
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
        - rule: has(self.spec.id) || self.metadata.name.size() <= 63
          message: a name of more than 63 characters needs a spec.id
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routes.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: Route
    plural: routes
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
    - name: Gateway name
      type: string
      jsonPath: .spec.gatewayName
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
        description: One name over several of a Platform's models.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: The Platform, in the same namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              id:
                type: string
                description: Its id in the Platform. Left out, it is the name of this resource.
                maxLength: 63
                pattern: ^[a-z0-9._-]*[a-z0-9_-][a-z0-9._-]*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              labels:
                type: object
                additionalProperties:
                  type: string
                description: Its labels in the Platform.
              adopt:
                type: boolean
                description: Take over what the Platform already has under this id.
                default: false
              deletionPolicy:
                type: string
                enum:
                - Delete
                - Keep
                description: What happens in the Platform when this resource is deleted.
                default: Delete
              gatewayName:
                type: string
                description: What callers send as `model`. It never changes.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              targets:
                type: array
                items:
                  type: object
                  properties:
                    modelId:
                      type: string
                    weight:
                      description: >-
                        Its share of the calls within its priority. With 0 it gets none, not even on
                        failure.
                      type: integer
                      minimum: 0
                      default: 1
                    priority:
                      description: The lowest number is tried first, and the next only when those fail.
                      type: integer
                      minimum: 0
                      default: 0
                  required:
                  - modelId
              retries:
                type: integer
                minimum: 0
                description: Tries after the first. Left out, there are enough to try each target once.
                maximum: 16
              cooldownSeconds:
                type: number
                description: How long a failing target is passed over.
              timeouts:
                type: object
                properties:
                  connectSeconds:
                    type: number
                    description: For opening a connection.
                  firstByteSeconds:
                    type: number
                    description: >-
                      From sending the request to the answer's start, which for a stream is its first
                      event.
                  idleSeconds:
                    type: number
                    description: The longest pause within an answer.
                description: A route's come before its provider's, and those before the gateway's settings.
              desiredState:
                type: string
                enum:
                - enabled
                - disabled
                default: enabled
            required:
            - platform
            - gatewayName
            - targets
            x-kubernetes-validations:
            - rule: has(self.id) == has(oldSelf.id)
              message: id cannot be changed
          status:
            type: object
            properties:
              id:
                type: string
                description: Its id in the Platform. It is set before the first command is sent.
              createdAt:
                type: string
                description: >-
                  When the Platform made the resource. It tells this one from a later one with
                  the same id.
              revision:
                type: integer
                description: The resource's revision when it was last seen to match.
              digest:
                type: string
                description: A digest of what it matched.
              credentialVersion:
                type: string
                description: Stands for the version of the Secret whose credential it then had.
              attempted:
                type: string
                description: A digest of what the commands since then were for.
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
        - rule: has(self.spec.id) || self.metadata.name.size() <= 63
          message: a name of more than 63 characters needs a spec.id
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceconfigs.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: ServiceConfig
    plural: serviceconfigs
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
    - name: Chart
      type: string
      jsonPath: .spec.chart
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
        description: A Helm release that a Platform installs and keeps.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: The Platform, in the same namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              id:
                type: string
                description: Its id in the Platform. Left out, it is the name of this resource.
                maxLength: 63
                pattern: ^[a-z0-9._-]*[a-z0-9_-][a-z0-9._-]*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              labels:
                type: object
                additionalProperties:
                  type: string
                description: Its labels in the Platform.
              adopt:
                type: boolean
                description: Take over what the Platform already has under this id.
                default: false
              deletionPolicy:
                type: string
                enum:
                - Delete
                - Keep
                description: What happens in the Platform when this resource is deleted.
                default: Delete
              chart:
                type: string
                description: >-
                  Its name in the repository. Without a repository, `hub://NAME@VERSION`, an
                  `oci://` reference or a path on the server.
              version:
                type: string
                description: >-
                  A range, or none, is resolved when it is set, and the release then stays at
                  that version.
              repository:
                type: string
                description: An `https://`, `http://`, `oci://` or `file://` URL.
              repositorySecretId:
                type: string
                description: A secret whose value is `NAME:PASSWORD`.
              plainHttp:
                type: boolean
                description: Reach an OCI registry without TLS.
                default: false
              targetNamespace:
                type: string
                description: The id by default. It is made if it is missing, and never deleted.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              mode:
                type: string
                enum:
                - auto
                - manual
                - absent
                default: auto
              dependencies:
                type: array
                items:
                  type: string
                description: The services that are installed before it, and uninstalled after it.
              customvalues:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: "Helm values. `{\"$secret\": \"ID\"}` stands for the value of a secret in the namespace `default`."
              critical:
                type: boolean
                description: It is repaired when it fails, and is switched off only with `force`.
                default: false
              force:
                type: boolean
                description: >-
                  Lets the mode `absent` switch a critical service off. With any other mode it is
                  dropped.
                default: false
              hidden:
                type: boolean
                description: >-
                  A chart of CRDs. With the id `X-crds` it goes before the service `X`, which
                  need not name it.
                default: false
              timeoutSeconds:
                type: integer
                minimum: 0
                description: How long its pods may take to become ready.
                default: 300
              ignoreDrift:
                type: array
                items:
                  type: string
                description: >-
                  JSON Pointers to fields of its objects that others may change, such as
                  `/spec/replicas`.
            required:
            - platform
            - chart
            x-kubernetes-validations:
            - rule: has(self.id) == has(oldSelf.id)
              message: id cannot be changed
          status:
            type: object
            properties:
              id:
                type: string
                description: Its id in the Platform. It is set before the first command is sent.
              createdAt:
                type: string
                description: >-
                  When the Platform made the resource. It tells this one from a later one with
                  the same id.
              revision:
                type: integer
                description: The resource's revision when it was last seen to match.
              digest:
                type: string
                description: A digest of what it matched.
              credentialVersion:
                type: string
                description: Stands for the version of the Secret whose credential it then had.
              attempted:
                type: string
                description: A digest of what the commands since then were for.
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
        - rule: has(self.spec.id) || self.metadata.name.size() <= 63
          message: a name of more than 63 characters needs a spec.id
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicepatches.pult.dev
spec:
  group: pult.dev
  scope: Namespaced
  names:
    kind: ServicePatch
    plural: servicepatches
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
    - name: Service
      type: string
      jsonPath: .spec.serviceConfigId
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
        description: Values that are laid over those of a service config.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              platform:
                type: string
                description: The Platform, in the same namespace.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              id:
                type: string
                description: Its id in the Platform. Left out, it is the name of this resource.
                maxLength: 63
                pattern: ^[a-z0-9._-]*[a-z0-9_-][a-z0-9._-]*$
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              labels:
                type: object
                additionalProperties:
                  type: string
                description: Its labels in the Platform.
              adopt:
                type: boolean
                description: Take over what the Platform already has under this id.
                default: false
              deletionPolicy:
                type: string
                enum:
                - Delete
                - Keep
                description: What happens in the Platform when this resource is deleted.
                default: Delete
              serviceConfigId:
                type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: cannot be changed; delete the resource and make it again
              customvalues:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: A null takes away what the config, or a lower patch, has set.
              mode:
                type: string
                enum:
                - auto
                - manual
                - absent
              force:
                type: boolean
                description: >-
                  Lets the mode `absent` switch a critical service off. With any other mode it is
                  dropped.
                default: false
              priority:
                type: integer
                description: The highest wins, and among equals the last id.
                default: 0
            required:
            - platform
            - serviceConfigId
            x-kubernetes-validations:
            - rule: has(self.id) == has(oldSelf.id)
              message: id cannot be changed
          status:
            type: object
            properties:
              id:
                type: string
                description: Its id in the Platform. It is set before the first command is sent.
              createdAt:
                type: string
                description: >-
                  When the Platform made the resource. It tells this one from a later one with
                  the same id.
              revision:
                type: integer
                description: The resource's revision when it was last seen to match.
              digest:
                type: string
                description: A digest of what it matched.
              credentialVersion:
                type: string
                description: Stands for the version of the Secret whose credential it then had.
              attempted:
                type: string
                description: A digest of what the commands since then were for.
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
        - rule: has(self.spec.id) || self.metadata.name.size() <= 63
          message: a name of more than 63 characters needs a spec.id
