groups:
  - name: slotwise
    rules:
      - alert: SlotwiseDown
        expr: up{job="slotwise"} == 0 or absent(up{job="slotwise"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Slotwise {{ $labels.instance }} does not answer scrapes"
          description: >-
            If it is a controller, its cells are on their callers' fallbacks. Read the last lines of its log: a bad
            setting, a port in use and a locked state folder are each named there. A restart resumes from the last
            checkpoint. If it runs, check that --http is an address that Prometheus can reach. With no instance
            named, Prometheus has no target in a job called slotwise.

      - alert: SlotwiseDecisionsLate
        expr: |
          sum by (instance, cell) (rate(slotwise_late_decisions_total[5m]))
          / sum by (instance, cell) (rate(slotwise_decisions_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of the decisions for {{ $labels.cell }} come too late"
          description: >-
            In those slots the caller used an older decision or its fallback. If "Time to decide" is near the slot's
            length, or the controller's CPU is near one core, move cells to another controller, and lift any CPU
            limit. Otherwise the time goes in the network or the caller: bring them closer, or open the cell with a
            control delay that covers the round trip.

      - alert: SlotwiseCellSilent
        expr: |
          sum by (instance, cell) (rate(slotwise_decisions_total[2m])) == 0
          and on (instance, cell) slotwise_cell_slot_seconds <= 30
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cell }} is open, and has had no decision for minutes"
          description: >-
            Its caller has stopped, can't reach the controller, or sends only reports that are refused. Check the
            caller's log and `slotwise status`. After idle_seconds the controller closes the cell, and this alert
            ends though nothing is mended. What the cell learned is kept.

      - alert: SlotwiseReportsRefused
        expr: |
          sum by (instance, cell) (rate(slotwise_report_errors_total[5m]))
          > 0.01 * sum by (instance, cell) (rate(slotwise_decisions_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the reports from {{ $labels.cell }} are refused"
          description: >-
            A refused report gets no decision. `slotwise status` shows the last error, which names the field. Usual
            causes are a counter that was reset and went negative, a list with the wrong number of slices, and slot
            numbers that wrap in a cell that was opened without slot_modulus.

      - alert: SlotwiseDecisionsNotApplied
        expr: |
          sum by (instance, cell) (rate(slotwise_overridden_slots_total[5m]))
          / sum by (instance, cell) (rate(slotwise_decisions_total[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cell }} mostly applies something other than its decisions"
          description: >-
            Compare the blocks asked for with those applied. If they are the same but shifted in time, the cell's
            control_delay_slots is wrong. If the applied ones never move, the RAN acknowledges controls and ignores
            them. A scheduler that lends idle blocks between slices also counts here, and does no harm.

      - alert: SlotwiseSlaMissed
        expr: rate(slotwise_slice_sla_missed_windows_total[15m]) / rate(slotwise_slice_sla_windows_total[15m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.slice }} in {{ $labels.cell }} misses its SLA in over 5% of windows"
          description: >-
            `slotwise status` says whether the SLA is given up for want of blocks. If it is not, run `slotwise check`:
            the gNB may not apply quotas, or not know the slice. Otherwise look at the slice's ceiling_share and its
            channel, since no quota helps a UE that is out of coverage.

      - alert: SlotwiseSlaGivenUp
        expr: avg_over_time(slotwise_slice_sla_given_up[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cell }} can't keep every SLA, and has given up that of {{ $labels.slice }}"
          description: >-
            `slotwise status` and "Blocks missing" say how many more blocks would keep it. Add capacity, move UEs to
            another cell, or change the SLAs' weights with `slotwise update` so that another one is given up first.

      - alert: SlotwiseSliceLosing
        expr: |
          rate(slotwise_slice_lost_bytes_total[5m])
          / (rate(slotwise_slice_lost_bytes_total[5m]) + rate(slotwise_slice_served_bytes_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.slice }} in {{ $labels.cell }} loses over 1% of its traffic"
          description: >-
            Look at "QoS lost on the same demand". If the rule loses as much, the cell is overloaded or the deadline
            is shorter than the control delay: add capacity, or give this slice more weight or min_blocks with
            `slotwise update`. If the rule loses less, `slotwise mode shadow` hands over to it at once.

      - alert: SlotwiseServiceShort
        expr: |
          rate(slotwise_service_shortfall_cpu_seconds_total[15m])
            / rate(slotwise_service_demand_cpu_seconds_total[15m]) > 0.05
          or rate(slotwise_service_shortfall_memory_byte_seconds_total[15m])
            / rate(slotwise_service_demand_memory_byte_seconds_total[15m]) > 0.05
          or rate(slotwise_service_shortfall_bandwidth_bytes_total[15m])
            / rate(slotwise_service_demand_bandwidth_bytes_total[15m]) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.cell }} lacks over 5% of a resource that it needs"
          description: >-
            "Edge services: shortfall" shows which. If the services together ask for more than the node has, move
            one. If there is waste beside the shortfall, raise the node's shortfall_cost or this service's floor
            with `slotwise update`.

      - alert: SlotwisePolicyWorseThanRule
        expr: avg_over_time(slotwise_policy_trusted[30m]) < 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The rule has been deciding for {{ $labels.cell }} most of the time"
          description: >-
            The safety monitor found the policy worse than the rule, and handed over, so users get the rule's service.
            This passes after a change of traffic. If it lasts, go back to a version that did well with
            `slotwise rollback`. With an LLM reward, check that the intent does not ask for something that loses QoS.

      - alert: SlotwisePolicyFailing
        expr: |
          increase(slotwise_policy_failures_total[10m]) > 0
          or increase(slotwise_policy_weights_refused_total[10m]) > 0
          or increase(slotwise_learner_divergences_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The policy of {{ or $labels.cell $labels.group }} failed, or its training diverged"
          description: >-
            The rule stood in for a policy that raised an error, and weights that were not finite never went live.
            `slotwise status` and the log give the cause. Look for absurd values in the cell's reports. If it
            repeats, use `slotwise rollback`, or `slotwise mode frozen` to stop training.

      - alert: SlotwiseLearningCostly
        expr: |
          sum by (instance, cell) (rate(slotwise_learning_qos_lost_total[15m])) > 1
          > 0.5 * sum by (instance, cell) (rate(slotwise_slice_qos_lost_total[15m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Learning may cause over half of the QoS that {{ $labels.cell }} loses"
          description: >-
            The figure is an upper estimate. The planes static and dynamic take blocks that users need, so change to
            --plane spare. If that runs already, see whether the policy's lead over the rule is worth the cost;
            `slotwise mode frozen` keeps the policy and stops paying for samples.

      - alert: SlotwiseLearnerAway
        expr: slotwise_fault{part="learner"} == 1 or increase(slotwise_learner_failures_total[15m]) > 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost its learner, or keeps losing it"
          description: >-
            Decisions go on with the last weights, and nothing is learned. /healthz gives the reason. A learner
            that dies again and again is usually short of memory: lower replay_megabytes, or give it more. For a
            remote one, check its address, the token, and the certificate's names and expiry.

      - alert: SlotwiseLearnerBehind
        expr: |
          sum by (instance) (rate(slotwise_samples_dropped_total[10m]))
          / sum by (instance) (rate(slotwise_samples_forwarded_total[10m])) > 0.1
          unless on (instance) slotwise_fault{part="learner"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops over 10% of the samples that it paid for"
          description: >-
            The learner answers, but can't keep up. Give it a core of its own, let cells of one shape share a
            policy_group, or freeze the cells that have finished learning.

      - alert: SlotwiseRewardFault
        expr: slotwise_fault{part="reward"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The LLM judge of {{ $labels.instance }} is away or has failed its test"
          description: >-
            Training has stopped, and decisions go on. /healthz says whether the endpoint is dead, the model is
            unknown, or the judge ranks known states wrongly. `slotwise labels` shows its reasoning. Mend the server
            or choose a better model; the fault clears by itself.

      - alert: SlotwiseLlmFailing
        expr: |
          sum by (instance) (rate(slotwise_llm_failures_total[15m]))
          / sum by (instance) (rate(slotwise_llm_calls_total[15m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 20% of the LLM calls of {{ $labels.instance }} give no label"
          description: >-
            They spend the budget and teach nothing. "Failures" shows the cause. For cut_off, raise llm_max_tokens.
            For timeout or rate_limited, lower llm_concurrency or raise llm_timeout_seconds. For malformed or
            out_of_range, the server ignores the JSON schema, or the model is too small.

      - alert: SlotwiseStorageFault
        expr: slotwise_fault{part="storage"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't write to its state folder"
          description: >-
            Decisions and learning go on, but a restart would lose what was learned since the last checkpoint. Don't
            restart it. /healthz gives the reason; free or enlarge the disk, or make it writable, and the next
            checkpoint clears the fault.

      - alert: SlotwiseCellsNearLimit
        expr: slotwise_cells / slotwise_cells_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds over 90% of max_cells"
          description: >-
            At the limit, new cells are refused. Check that no caller opens each connection under a new cell id.
            Then add a controller, or raise max_cells if this one has CPU to spare.
