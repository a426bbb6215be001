# A store at https://s3.example.com, whose buckets are also at https://BUCKET.s3.example.com.
# The Secret s3-tls needs a certificate for both names.
apiVersion: swift.openstack.org/v1beta1
kind: Swift
metadata:
  name: swift
spec:
  swiftStorage: {replicas: 3, storageRequest: 10Gi}
  swiftRing: {ringReplicas: 3}
  swiftProxy:
    replicas: 2
    bucketDomains: [s3.example.com]
    override:
      service:
        public: {endpointURL: "https://s3.example.com"}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: swift
  annotations:
    # ingress-nginx would refuse bodies over 1 MB, and copy the others to its own disk first.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
spec:
  tls:
    - hosts: [s3.example.com, "*.s3.example.com"]
      secretName: s3-tls
  rules:
    - host: s3.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: swift-public, port: {number: 8080}}}}
    - host: "*.s3.example.com"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: swift-public, port: {number: 8080}}}}
