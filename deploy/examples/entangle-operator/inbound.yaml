# In the cluster that needs the database: make it appear as the Service orders-db.
apiVersion: entangle.kairos.io/v1alpha1
kind: Entanglement
metadata:
  name: orders-db
spec:
  serviceUUID: orders-db
  secretRef: network
  inbound: true
  # With no host, edgevpn listens on every address of its pod. A Service cannot reach 127.0.0.1.
  port: "15432"
  serviceSpec:
    ports:
      - name: postgres
        port: 5432
        targetPort: 15432
