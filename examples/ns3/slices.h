// Slices for ns-3's LTE downlink: their counters, their SLAs, and quotas over the stock proportional-fair scheduler.
#pragma once

#include <ns3/lte-module.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

constexpr int kBlocks = 25, kGroupBlocks = 2, kGroups = kBlocks / kGroupBlocks;

// What became of a slice's traffic since the start.
struct Counters {
  double served_bytes = 0, lost_bytes = 0, received_bytes = 0;
  double packets = 0, late_packets = 0, lost_packets = 0;
  // Subframes that began with data waiting.
  double busy_subframes = 0;
};

struct Slice {
  std::string name;
  // Its SLA, in each second: 99% of packets within latency_ms, or rate_mbps while it has data. 0 for neither.
  double latency_ms, rate_mbps, weight;
  double min_share = 0, max_share = 1, dedicated_share = 0;
  Counters now{}, reported{}, judged{};
  int windows = 0, missed_windows = 0;
  // The fractions of a block group that its minimum and its maximum have carried over.
  double min_carry = 0, max_carry = 0;

  // The simulation judges by itself, from what the UEs received, so that no figure rests on the controller.
  void JudgeSecond(bool counts) {
    const double packets = now.packets - judged.packets, lost = now.lost_packets - judged.lost_packets;
    const double late = now.late_packets - judged.late_packets + lost;
    const double busy_seconds = (now.busy_subframes - judged.busy_subframes) / 1000;
    const bool timely = !latency_ms || (late <= 0.01 * (packets + lost) && (packets || busy_seconds < 0.5));
    const bool fast = 8e-6 * (now.served_bytes - judged.served_bytes) >= rate_mbps * busy_seconds;
    windows += counts;
    missed_windows += counts && !(timely && fast);
    judged = now;
  }
};

struct Ue {
  Slice* slice;
  double backlog_bytes = 0;
  int cqi = 15;
};

// By RNTI.
inline std::map<uint16_t, Ue> ues;
inline std::vector<Slice> slices;

// Passes everything on to the scheduler, and notes the RLC's queue lengths on the way.
class BacklogTap : public ns3::MemberSchedSapProvider<ns3::PfFfMacScheduler> {
 public:
  using MemberSchedSapProvider::MemberSchedSapProvider;

  void SchedDlRlcBufferReq(const SchedDlRlcBufferReqParameters& report) override {
    constexpr int kFirstDataBearer = 3;
    if (auto ue = ues.find(report.m_rnti); ue != ues.end() && report.m_logicalChannelIdentity >= kFirstDataBearer) {
      ue->second.backlog_bytes = report.m_rlcTransmissionQueueSize;
    }
    MemberSchedSapProvider::SchedDlRlcBufferReq(report);
  }
};

// The scheduler asks its frequency-reuse algorithm which block groups a UE may have. In each subframe this one
// reserves for a slice what it needs of its minimum, and leaves the rest open to all.
class Quotas : public ns3::LteFrNoOpAlgorithm {
 public:
  static ns3::TypeId GetTypeId() {
    static auto id = ns3::TypeId("Quotas").SetParent<LteFrNoOpAlgorithm>().AddConstructor<Quotas>();
    return id;
  }

 protected:
  std::vector<bool> DoGetAvailableDlRbg() override {
    owners_.clear();
    // The slices take turns at being first, which matters when rounding takes their minimums over the cell.
    ++subframe_;
    for (size_t turn = 0; turn < slices.size(); ++turn) {
      Slice& slice = slices[(subframe_ + turn) % slices.size()];
      const int needed = NeededGroups(slice), least = Whole(slice.min_share, slice.min_carry);
      const int reserved = std::min(least, std::max(needed, int(slice.dedicated_share * kGroups)));
      slice.now.busy_subframes += needed > 0;
      owners_.insert(owners_.end(), reserved, &slice);
      open_groups_[&slice] = Whole(slice.max_share, slice.max_carry) - reserved;
    }
    return LteFrNoOpAlgorithm::DoGetAvailableDlRbg();
  }

  bool DoIsDlRbgAvailableForUe(int group, uint16_t rnti) override {
    const auto ue = ues.find(rnti);
    if (ue == ues.end()) return true;
    const int open = group - int(owners_.size());
    return open < 0 ? owners_[group] == ue->second.slice : open < open_groups_[ue->second.slice];
  }

  void DoReportDlCqiInfo(const ns3::FfMacSchedSapProvider::SchedDlCqiInfoReqParameters& reports) override {
    for (const auto& report : reports.m_cqiList) {
      if (auto ue = ues.find(report.m_rnti); ue != ues.end() && !report.m_wbCqi.empty()) {
        ue->second.cqi = report.m_wbCqi[0];
      }
    }
  }

 private:
  static int Whole(double share, double& carry) {
    double groups;
    carry = std::modf(carry + share * kGroups, &groups);
    return int(groups);
  }

  int NeededGroups(const Slice& slice) const {
    double groups = 0;
    for (const auto& [rnti, ue] : ues) {
      if (ue.slice != &slice || !ue.cqi) continue;
      groups += std::ceil(8 * ue.backlog_bytes / amc_->GetDlTbSizeFromMcs(amc_->GetMcsFromCqi(ue.cqi), kGroupBlocks));
    }
    return int(groups);
  }

  ns3::Ptr<ns3::LteAmc> amc_ = ns3::CreateObject<ns3::LteAmc>();
  std::vector<const Slice*> owners_;
  std::map<const Slice*, int> open_groups_;
  size_t subframe_ = 0;
};
