# The controller of kubernetes.toml: kubectl apply -n kernelsmith -f controller.yaml
# It needs Monarch's operator, and a ReadWriteMany claim "shared" that user 1000 may write to.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kernelsmith
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kernelsmith
rules:
  - apiGroups: [monarch.pytorch.org]
    resources: [monarchmeshes]
    verbs: [create, deletecollection]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kernelsmith
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kernelsmith}
subjects:
  - {kind: ServiceAccount, name: kernelsmith}
---
# NCCL's and gloo's ports admit anyone, so only kernelsmith's own pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kernelsmith
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: kernelsmith}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: kernelsmith}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: kernelsmith
spec:
  # Each new pod resumes from the last checkpoint, once the old one has let go of the run.
  backoffLimit: 6
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/part-of: kernelsmith}
    spec:
      serviceAccountName: kernelsmith
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
        - name: controller
          image: registry.example.com/kernelsmith:0.1.0
          args: [train, --config, kubernetes.toml, --cluster.address, $(POD_IP)]
          workingDir: /shared
          env:
            - {name: HF_HOME, value: /shared/huggingface}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          resources:
            requests: {cpu: "4", memory: 16Gi}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: shared}
