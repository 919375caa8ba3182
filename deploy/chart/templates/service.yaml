apiVersion: v1
kind: Service
metadata:
  {{- include "policysched.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "policysched.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 10259
      targetPort: metrics
