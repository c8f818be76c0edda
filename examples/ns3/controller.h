// The calls to `slotwise serve`. Simulated time stands still during a call, so no decision is ever late.
#pragma once

#include <grpcpp/grpcpp.h>

#include <stdexcept>

#include "slices.h"
#include "slotwise/proto/v1/controller.grpc.pb.h"

namespace pb = slotwise::proto::v1;

class Controller {
 public:
  Controller(const std::string& address, const std::string& cell_id, double slot_seconds, double link_bps)
      : stub_(pb::ControllerService::NewStub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()))),
        cell_id_(cell_id) {
    pb::OpenCellRequest request;
    pb::OpenCellResponse response;
    request.mutable_cell()->set_cell_id(cell_id);
    request.mutable_cell()->set_slot_seconds(slot_seconds);
    // The learner's traffic does not cross the simulated cell.
    request.mutable_cell()->set_learning_out_of_band(true);
    pb::QuotaSpec* cell = request.mutable_cell()->mutable_quota();
    cell->set_blocks(kBlocks);
    cell->set_link_bps(link_bps);
    for (const char* column : {"ues", "cqi", "lost_bytes", "late_ratio"}) cell->add_reports(column);
    for (const Slice& slice : slices) {
      pb::QuotaSlice* described = cell->add_slices();
      described->set_name(slice.name);
      if (!slice.weight) continue;
      pb::Sla* sla = described->add_slas();
      sla->set_weight(slice.weight);
      if (slice.latency_ms) sla->set_latency_ms(slice.latency_ms);
      if (slice.rate_mbps) sla->set_rate_mbps(slice.rate_mbps);
    }
    Call(&Stub::OpenCell, request, response);
  }

  // Reports the slot that has ended, and puts the decision in force.
  void Exchange() {
    pb::DecideRequest request;
    pb::DecideResponse response;
    pb::Report* report = request.add_reports();
    report->set_cell_id(cell_id_);
    report->set_slot(slot_++);
    for (Slice& slice : slices) Describe(slice, *report->mutable_quota());
    Call(&Stub::Decide, request, response);
    const pb::Decision& decision = response.decisions(0);
    if (decision.has_error()) throw std::runtime_error(decision.error().field() + ": " + decision.error().reason());
    for (size_t index = 0; index < slices.size(); ++index) {
      slices[index].min_share = decision.quota().min_share(index);
      slices[index].max_share = decision.quota().max_share(index);
      slices[index].dedicated_share = decision.quota().dedicated_share(index);
    }
  }

 private:
  using Stub = pb::ControllerService::Stub;

  static void Describe(Slice& slice, pb::QuotaReport& report) {
    double backlog = 0, members = 0, cqi = 0;
    for (const auto& [rnti, ue] : ues) {
      if (ue.slice == &slice) backlog += ue.backlog_bytes, cqi += ue.cqi, ++members;
    }
    const Counters &now = slice.now, &before = slice.reported;
    report.add_applied_min_share(slice.min_share);
    report.add_applied_max_share(slice.max_share);
    report.add_applied_dedicated_share(slice.dedicated_share);
    report.add_backlog_bytes(backlog);
    report.add_served_bytes(now.served_bytes - before.served_bytes);
    report.add_lost_bytes(now.lost_bytes - before.lost_bytes);
    report.add_late_ratio((now.late_packets - before.late_packets) / std::max(now.packets - before.packets, 1.0));
    report.add_ues(members);
    report.add_cqi(cqi / std::max(members, 1.0));
    slice.reported = now;
  }

  template <class Method, class Request, class Response>
  void Call(Method method, const Request& request, Response& response) {
    grpc::ClientContext call;
    call.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(60));
    const grpc::Status status = (*stub_.*method)(&call, request, &response);
    if (!status.ok()) throw std::runtime_error(status.error_message());
  }

  std::unique_ptr<Stub> stub_;
  std::string cell_id_;
  uint64_t slot_ = 0;
};
