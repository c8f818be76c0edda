apiVersion: v2
name: slotwise
description: Slotwise controllers, each with an address of its own, and the learner that they share
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
