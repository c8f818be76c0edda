// Two synthetic queues, scheduled by a running `slotwise serve`: make && build/client [HOST:PORT | local:PATH]
//
// The slot loop never waits for the controller. It leaves a report for a thread that owns the stream, and at the
// start of the next slot takes whatever decision has come.
#include <grpcpp/grpcpp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <iostream>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "slotwise/proto/v1/controller.grpc.pb.h"
#include "slotwise/proto/v1/local.pb.h"

namespace pb = slotwise::proto::v1;

constexpr char kCell[] = "cpp-example";
constexpr int kSlots = 200, kBlocks = 20, kBlockBytes = 1000;
constexpr std::chrono::milliseconds kSlot{10};
// Keeps a second copy of this program from taking the cell.
const std::string kInstance = std::to_string(std::random_device()());

// One method over the local socket, as local.proto describes it. A little-endian host is assumed.
class LocalCall {
 public:
  LocalCall(const std::string& path, const std::string& method) : socket_(socket(AF_UNIX, SOCK_STREAM, 0)) {
    sockaddr_un address{AF_UNIX, {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    const timeval patience{5, 0};
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    pb::LocalCall call, empty;
    call.set_method("/slotwise.proto.v1.ControllerService/" + method);
    (*call.mutable_metadata())["slotwise-instance"] = kInstance;
    if (connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
      Exchange(call, &empty);
    } else {
      perror(path.c_str());
    }
  }

  ~LocalCall() { close(socket_); }

  bool Exchange(const google::protobuf::Message& request, google::protobuf::Message* response) {
    std::string bytes = request.SerializeAsString();
    uint32_t header[] = {static_cast<uint32_t>(bytes.size()), 0};
    bytes.insert(0, reinterpret_cast<char*>(header), sizeof header);
    if (send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) != ssize_t(bytes.size())) return false;
    if (recv(socket_, header, sizeof header, MSG_WAITALL) != sizeof header) return false;
    bytes.resize(header[0]);
    if (header[0] && recv(socket_, bytes.data(), header[0], MSG_WAITALL) != ssize_t(header[0])) return false;
    if (header[1]) std::cerr << bytes << "\n";
    return !header[1] && response->ParseFromString(bytes);
  }

 private:
  int socket_;
};

class Controller {
 public:
  explicit Controller(const std::string& address) : address_(address), thread_([this] { Run(); }) {}

  ~Controller() {
    {
      std::lock_guard lock(mutex_);
      stopping_ = true;
      if (call_) call_->TryCancel();
    }
    news_.notify_one();
    thread_.join();
  }

  // A report that has not been sent yet is replaced. The service sees a gap, and learns nothing across it.
  void Report(pb::Report report) {
    std::lock_guard lock(mutex_);
    report_ = std::move(report);
    news_.notify_one();
  }

  pb::Decision Newest() {
    std::lock_guard lock(mutex_);
    return decision_;
  }

 private:
  // Opens the cell and streams; and again whenever the service has restarted or the cell has expired.
  void Run() {
    std::unique_lock lock(mutex_);
    do {
      grpc::ClientContext call;
      call_ = &call;
      lock.unlock();
      address_.rfind("local:", 0) == 0 ? OverLocalSocket(address_.substr(6)) : OverGrpc(call);
      lock.lock();
      call_ = nullptr;
    } while (!news_.wait_for(lock, std::chrono::milliseconds(200), [this] { return stopping_; }));
  }

  static pb::OpenCellRequest Description() {
    pb::OpenCellRequest request;
    request.mutable_cell()->set_cell_id(kCell);
    request.mutable_cell()->set_slot_seconds(std::chrono::duration<double>(kSlot).count());
    pb::SlicingSpec* link = request.mutable_cell()->mutable_slicing();
    link->set_blocks(kBlocks);
    link->set_block_bytes(kBlockBytes);
    link->add_slices()->set_name("video");
    link->add_slices()->set_name("control");
    return request;
  }

  void OverLocalSocket(const std::string& path) {
    pb::OpenCellResponse opened;
    if (!LocalCall(path, "OpenCell").Exchange(Description(), &opened)) return;
    LocalCall stream(path, "DecideStream");
    Stream([&](auto& request, auto* response) { return stream.Exchange(request, response); });
  }

  void OverGrpc(grpc::ClientContext& call) {
    auto stub = pb::ControllerService::NewStub(grpc::CreateChannel(address_, grpc::InsecureChannelCredentials()));
    grpc::ClientContext opening;
    opening.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(5));
    for (auto* context : {&opening, &call}) context->AddMetadata("slotwise-instance", kInstance);
    pb::OpenCellResponse opened;
    if (grpc::Status status = stub->OpenCell(&opening, Description(), &opened); !status.ok()) {
      std::cerr << "OpenCell: " << status.error_message() << "\n";
      return;
    }
    auto stream = stub->DecideStream(&call);
    Stream([&](auto& request, auto* response) { return stream->Write(request) && stream->Read(response); });
    call.TryCancel();
    stream->Finish();
  }

  void Stream(const std::function<bool(const pb::DecideRequest&, pb::DecideResponse*)>& exchange) {
    while (true) {
      pb::DecideRequest request;
      {
        std::unique_lock lock(mutex_);
        news_.wait(lock, [this] { return report_ || stopping_; });
        if (stopping_) break;
        *request.add_reports() = std::move(*report_);
        report_.reset();
      }
      pb::DecideResponse response;
      if (!exchange(request, &response)) break;
      const pb::Decision& decision = response.decisions(0);
      if (decision.has_error()) {
        std::cerr << decision.error().field() << ": " << decision.error().reason() << "\n";
        if (decision.error().code() == pb::ERROR_CODE_CELL_NOT_OPEN) break;
      } else {
        std::lock_guard lock(mutex_);
        decision_ = decision;
      }
    }
  }

  const std::string address_;
  std::mutex mutex_;
  std::condition_variable news_;
  std::optional<pb::Report> report_;
  pb::Decision decision_;
  grpc::ClientContext* call_ = nullptr;
  bool stopping_ = false;
  std::thread thread_;
};

int main(int argc, char** argv) {
  Controller controller(argc > 1 ? argv[1] : "127.0.0.1:50051");
  std::minstd_rand random;
  const int most_bytes[] = {26000, 6000};
  int backlog[] = {0, 0}, decided = 0;

  for (uint64_t slot = 0; slot < kSlots; ++slot) {
    const auto end = std::chrono::steady_clock::now() + kSlot;
    const pb::Decision decision = controller.Newest();
    const bool valid = decision.has_slicing() && slot - decision.apply_slot() < decision.valid_slots();
    const bool fresh = valid && decision.apply_slot() == slot;
    decided += fresh;

    pb::Report report;
    report.set_cell_id(kCell);
    report.set_slot(slot);
    report.set_learning_blocks(fresh ? decision.learning_blocks() : 0);
    report.set_late_decisions(slot > 0 && !fresh);
    for (int slice = 0; slice < 2; ++slice) {
      // Your scheduler goes here. Without a valid decision it falls back to an even split.
      const int blocks = valid ? decision.slicing().blocks(slice) : kBlocks / 2;
      backlog[slice] += random() % most_bytes[slice];
      const int served = std::min(backlog[slice], blocks * kBlockBytes);
      backlog[slice] -= served;
      report.mutable_slicing()->add_applied_blocks(blocks);
      report.mutable_slicing()->add_backlog_bytes(backlog[slice]);
      report.mutable_slicing()->add_served_bytes(served);
    }
    controller.Report(std::move(report));
    std::this_thread::sleep_until(end);
  }
  std::cout << decided << " of " << kSlots << " slots decided in time\n";
}
