# A Job that finds the published service "orders-db" at 127.0.0.1:5432.
apiVersion: batch/v1
kind: Job
metadata:
  name: greet
spec:
  template:
    metadata:
      annotations:
        entanglement.kairos.io/name: network
        entanglement.kairos.io/service: orders-db
        entanglement.kairos.io/target_port: "5432"
        # Without this, the sidecar keeps the Job from finishing.
        entanglement.kairos.io/sidecar: native
    spec:
      restartPolicy: Never
      containers:
        - name: client
          image: busybox:1.37
          # edgevpn drops connections until it has found the publisher, so clients must try again.
          command: [sh, -c, "until (echo hello; sleep 1) | nc 127.0.0.1 5432 | grep .; do sleep 1; done"]
