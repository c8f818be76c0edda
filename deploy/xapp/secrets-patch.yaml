# A descriptor can't name a Secret, so this is applied to the Deployment that the onboarder makes.
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 90
      containers:
        - name: slotwise
          volumeMounts:
            - {name: tls, mountPath: /run/slotwise/tls, readOnly: true}
            - {name: tokens, mountPath: /run/slotwise/tokens, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: slotwise-tls}}
        - {name: tokens, secret: {secretName: slotwise-tokens}}
