apiVersion: v1
kind: Service
metadata:
  name: policysched
  namespace: policysched
spec:
  # Each replica is scraped by itself, and above all when it is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: policysched
  ports:
    - name: metrics
      port: 10259
      targetPort: metrics
