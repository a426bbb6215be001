# In the cluster that can reach the database: offer it to the peer network as "orders-db".
apiVersion: entangle.kairos.io/v1alpha1
kind: Entanglement
metadata:
  name: orders-db-publisher
spec:
  serviceUUID: orders-db
  secretRef: network
  host: db.example.com # For a Service in this namespace, use serviceRef instead.
  port: "5432"
