// A 5 MHz LTE cell in ns-3, with four slices, real-time traffic and TCP. It prints how often each SLA was missed.
//
//   make && build/cell                            no control
//   build/cell --min-shares=0.3,0.4,0.26,0.04     a static quota
//   build/cell --connect=127.0.0.1:50051          quotas from `slotwise serve`
//
// The traffic is synthetic. The three slices with SLAs are busy or quiet in spells of a few seconds, each by itself.
#include <ns3/applications-module.h>
#include <ns3/core-module.h>
#include <ns3/internet-module.h>
#include <ns3/mobility-module.h>
#include <ns3/point-to-point-module.h>

#include <iostream>
#include <optional>
#include <random>

#include "controller.h"
#include "slices.h"

using namespace ns3;

NS_OBJECT_ENSURE_REGISTERED(Quotas);

enum { kControl, kVideo, kPremium, kBulk };
constexpr int kSliceOfUe[] = {kControl, kVideo, kVideo, kPremium, kBulk, kBulk, kBulk};
constexpr int kPort = 5000, kPacketBytes = 1200;
// The UEs attach in the first second, and TCP starts up in the next two.
constexpr int kUnjudgedSeconds = 3;

// Seeded apart from ns-3, so that the traffic is the same whatever controls the cell.
class Draws {
 public:
  Draws(int seed, int stream) : random_(1000 * seed + stream) {}
  double Between(double low, double high) { return low + (high - low) * (random_() / 4294967296.0); }

 private:
  std::mt19937 random_;
};

// The starts and ends of a slice's busy spells.
std::vector<std::pair<double, double>> BusySpells(Draws draws, int seconds) {
  std::vector<std::pair<double, double>> spells;
  for (double start = draws.Between(1, 8); start < seconds; start = spells.back().second + draws.Between(5, 13)) {
    spells.emplace_back(start, start + draws.Between(4, 8));
  }
  return spells;
}

// Bursts of UDP packets, such as video frames.
struct Bursts {
  Ptr<Socket> socket;
  std::vector<std::pair<double, double>> spells;
  Draws draws;
  double gap_seconds, quiet_bytes, busy_bytes;

  void Send() {
    const double now = Simulator::Now().GetSeconds();
    const bool busy = std::any_of(spells.begin(), spells.end(), [&](auto at) { return at.first <= now && now < at.second; });
    for (int left = (busy ? busy_bytes : quiet_bytes) * draws.Between(0.5, 1.5); left > 0; left -= kPacketBytes) {
      socket->Send(Create<Packet>(std::min(left, kPacketBytes)));
    }
    Simulator::Schedule(Seconds(gap_seconds * draws.Between(0.8, 1.2)), &Bursts::Send, this);
  }
};

void StartTraffic(Ptr<Node> server, Ptr<Node> phone, Ipv4Address address, int index, int seed, int seconds) {
  const int slice = kSliceOfUe[index];
  const InetSocketAddress to(address, kPort), any(Ipv4Address::GetAny(), kPort);
  const auto spells = BusySpells(Draws(seed, slice), seconds);
  if (slice == kControl || slice == kVideo) {
    PacketSinkHelper("ns3::UdpSocketFactory", any).Install(phone);
    auto socket = Socket::CreateSocket(server, UdpSocketFactory::GetTypeId());
    socket->Connect(to);
    const Draws draws(seed, 10 + index);
    auto* bursts = slice == kControl ? new Bursts{socket, spells, draws, 0.03, 1500, 7000}
                                     : new Bursts{socket, spells, draws, 0.04, 3000, 12000};
    Simulator::Schedule(Seconds(1 + 0.013 * index), &Bursts::Send, bursts);
    return;
  }
  PacketSinkHelper("ns3::TcpSocketFactory", any).Install(phone);
  for (auto [start, end] : slice == kPremium ? spells : decltype(spells){{1, seconds}}) {
    ApplicationContainer download = BulkSendHelper("ns3::TcpSocketFactory", to).Install(server);
    download.Start(Seconds(start));
    download.Stop(Seconds(end));
  }
}

// A UE's RNTI and its bearer exist only once it has attached.
void Watch(Ptr<LteEnbNetDevice> station, Ptr<LteUeNetDevice> phone, Slice* slice) {
  const uint16_t rnti = phone->GetRrc()->GetRnti();
  Ue* ue = &(ues[rnti] = Ue{slice});
  Counters* counters = &slice->now;
  const std::string rlc = "/NodeList/" + std::to_string(station->GetNode()->GetId()) + "/DeviceList/*/LteEnbRrc/UeMap/" +
                          std::to_string(rnti) + "/DataRadioBearerMap/*/LteRlc/";
  const std::string pdcp = "/NodeList/" + std::to_string(phone->GetNode()->GetId()) +
                           "/DeviceList/*/LteUeRrc/DataRadioBearerMap/*/LtePdcp/";
  auto sent = [=](uint16_t, uint8_t, uint32_t bytes) {
    counters->served_bytes += bytes;
    ue->backlog_bytes = std::max(ue->backlog_bytes - bytes, 0.0);
  };
  auto dropped = [=](Ptr<const Packet> packet) { counters->lost_bytes += packet->GetSize(), ++counters->lost_packets; };
  auto received = [=](uint16_t, uint8_t, uint32_t bytes, uint64_t nanoseconds) {
    counters->received_bytes += bytes;
    counters->late_packets += slice->latency_ms && nanoseconds > 1e6 * slice->latency_ms;
    ++counters->packets;
  };
  Config::ConnectWithoutContext(rlc + "TxPDU", Callback<void, uint16_t, uint8_t, uint32_t>(sent));
  Config::ConnectWithoutContext(rlc + "TxDrop", Callback<void, Ptr<const Packet>>(dropped));
  Config::ConnectWithoutContext(pdcp + "RxPDU", Callback<void, uint16_t, uint8_t, uint32_t, uint64_t>(received));
}

void PlaceNodes(NodeContainer station, NodeContainer phones) {
  MobilityHelper mobility;
  mobility.Install(station);
  mobility.SetPositionAllocator("ns3::RandomDiscPositionAllocator", "Rho",
                                StringValue("ns3::UniformRandomVariable[Min=100|Max=400]"));
  mobility.SetMobilityModel("ns3::RandomDirection2dMobilityModel", "Bounds", StringValue("-420|420|-420|420"), "Speed",
                            StringValue("ns3::ConstantRandomVariable[Constant=10]"));
  mobility.Install(phones);
  mobility.AssignStreams(phones, 0);
}

void BuildCell(int seed, int seconds) {
  Config::SetDefault("ns3::LteRlcUm::MaxTxBufferSize", UintegerValue(100'000));
  Config::SetDefault("ns3::TcpSocket::SegmentSize", UintegerValue(1400));
  Config::SetDefault("ns3::BulkSendApplication::SendSize", UintegerValue(1400));
  auto lte = CreateObject<LteHelper>();
  auto core = CreateObject<PointToPointEpcHelper>();
  lte->SetEpcHelper(core);
  lte->SetFfrAlgorithmType("Quotas");
  lte->SetAttribute("PathlossModel", StringValue("ns3::LogDistancePropagationLossModel"));
  lte->SetPathlossModelAttribute("Exponent", DoubleValue(2.3));
  lte->SetEnbDeviceAttribute("DlBandwidth", UintegerValue(kBlocks));

  NodeContainer server(1), station(1), phones(std::size(kSliceOfUe));
  InternetStackHelper().Install(server);
  InternetStackHelper().Install(phones);
  PointToPointHelper wire;
  wire.SetDeviceAttribute("DataRate", StringValue("1Gbps"));
  wire.SetChannelAttribute("Delay", StringValue("5ms"));
  Ipv4AddressHelper("10.1.0.0", "255.255.0.0").Assign(wire.Install(core->GetPgwNode(), server.Get(0)));
  Ipv4StaticRoutingHelper routing;
  routing.GetStaticRouting(server.Get(0)->GetObject<Ipv4>())->SetDefaultRoute("10.1.0.1", 1);

  PlaceNodes(station, phones);
  auto base = lte->InstallEnbDevice(station).Get(0)->GetObject<LteEnbNetDevice>();
  auto carrier = DynamicCast<ComponentCarrierEnb>(base->GetCcMap().at(0));
  auto scheduler = DynamicCast<PfFfMacScheduler>(carrier->GetFfMacScheduler());
  carrier->GetMac()->SetFfMacSchedSapProvider(new BacklogTap(PeekPointer(scheduler)));

  NetDeviceContainer radios = lte->InstallUeDevice(phones);
  Ipv4InterfaceContainer addresses = core->AssignUeIpv4Address(radios);
  lte->Attach(radios, base);
  for (uint32_t index = 0; index < phones.GetN(); ++index) {
    routing.GetStaticRouting(phones.Get(index)->GetObject<Ipv4>())->SetDefaultRoute(core->GetUeDefaultGatewayAddress(), 1);
    StartTraffic(server.Get(0), phones.Get(index), addresses.GetAddress(index), index, seed, seconds);
    auto radio = radios.Get(index)->GetObject<LteUeNetDevice>();
    Simulator::Schedule(Seconds(0.9), &Watch, base, radio, &slices[kSliceOfUe[index]]);
  }
  // The helper owns parts of the cell.
  Simulator::ScheduleDestroy([lte] {});
}

void PrintResult(int seconds) {
  double missed = 0, weights = 0;
  std::cout << "{\"slices\": {";
  for (const Slice& slice : slices) {
    const double share = slice.missed_windows / std::max<double>(slice.windows, 1);
    missed += slice.weight * share, weights += slice.weight;
    std::cout << (&slice == &slices[0] ? "\"" : ", \"") << slice.name << "\": {\"missed\": " << share
              << ", \"mbps\": " << 8e-6 * slice.now.received_bytes / (seconds - 1) << "}";
  }
  std::cout << "}, \"sla_violations\": " << missed / weights << "}\n";
}

int main(int argc, char** argv) try {
  std::string address, cell_id = "ns3", min_shares;
  int seconds = 60, seed = 1, slot_ms = 100;
  CommandLine flags;
  flags.AddValue("connect", "HOST:PORT of the controller", address);
  flags.AddValue("cell", "the cell's name at the controller", cell_id);
  flags.AddValue("min-shares", "a static quota: control,video,premium,bulk", min_shares);
  flags.AddValue("slot-ms", "the period of the reports", slot_ms);
  flags.AddValue("seconds", "simulated time", seconds);
  flags.AddValue("seed", "of the traffic and the UEs' paths", seed);
  flags.Parse(argc, argv);
  if (slot_ms < 1 || seed < 1 || seconds <= kUnjudgedSeconds) {
    throw std::runtime_error("--slot-ms and --seed must be at least 1, and --seconds at least 4");
  }
  RngSeedManager::SetRun(seed);

  slices = {{"control", 20, 0, 2}, {"video", 60, 0, 1}, {"premium", 0, 5, 1}, {"bulk", 0, 0, 0}};
  std::istringstream shares(min_shares);
  for (Slice& slice : slices) {
    if (!min_shares.empty() && !(shares >> slice.min_share)) throw std::runtime_error("--min-shares takes four numbers");
    shares.ignore();
  }
  BuildCell(seed, seconds);
  std::optional<Controller> controller;
  if (!address.empty()) {
    auto amc = CreateObject<LteAmc>();
    const double link_bps = 1000.0 * amc->GetDlTbSizeFromMcs(amc->GetMcsFromCqi(15), kGroups * kGroupBlocks);
    controller.emplace(address, cell_id, slot_ms / 1000.0, link_bps);
  }
  for (int ms = 1000; ms <= 1000 * seconds; ++ms) {
    const bool reports = controller && ms % slot_ms == 0;
    if (ms % 1000 && !reports) continue;
    Simulator::Stop(MilliSeconds(ms) - Simulator::Now());
    Simulator::Run();
    if (reports) controller->Exchange();
    for (Slice& slice : slices) {
      if (ms % 1000 == 0) slice.JudgeSecond(ms > 1000 * kUnjudgedSeconds);
    }
  }
  PrintResult(seconds);
  Simulator::Destroy();
} catch (const std::runtime_error& error) {
  std::cerr << "cell: " << error.what() << "\n";
  return 1;
}
