// The other process of the tests of sharing. It carries out the orders on its standard input.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <vector>

#include "allocator/sharing/orders.hpp"
#include "core/status.hpp"
#include "snugfit/config.hpp"
#include "snugfit/sharing.hpp"

namespace snugfit::test {
namespace {

void set_text(Order& order, std::string_view text) {
  order.text = {};
  text.copy(order.text.data(), order.text.size() - 1);
}

class Worker {
 public:
  Status carry_out(Order& order) {
    switch (order.kind) {
      case Order::Kind::kImport: {
        auto block = ImportedBlock::open(device_, order.text.data(), {.note = order.note.data()});
        if (!block) return block.error();
        order.number = imports_.emplace_back(*std::move(block)).bytes();
        break;
      }
      case Order::Kind::kWrite:
        write_pattern(*device_, newest().address(), newest().bytes(), order.number);
        break;
      case Order::Kind::kCompare:
        order.number = has_pattern(*device_, newest().address(), newest().bytes(), order.number);
        break;
      case Order::Kind::kClose:
        SNUGFIT_TRY(newest().close());
        imports_.pop_back();
        break;
      case Order::Kind::kOpenPool:
        pool_ = must(make_allocator(must(parse_config(order.text.data())), device_)).top;
        break;
      case Order::Kind::kExport:
        exports_.push_back(must(pool_->allocate(order.number)));
        write_pattern(*device_, exports_.back(), order.number, 1);
        set_text(order, must(export_block(pool_, exports_.back())));
        break;
      case Order::Kind::kFree:
        SNUGFIT_TRY(pool_->deallocate(exports_.back()));
        exports_.pop_back();
        break;
      case Order::Kind::kHeldBytes:
        SNUGFIT_TRY(pool_->trim({.wait = true}));
        order.number = pool_->stats().held_bytes;
        break;
      case Order::Kind::kFork:
        fork_a_child();
    }
    return {};
  }

 private:
  ImportedBlock& newest() { return imports_.back(); }

  /// The child frees the exports that it inherits, and closes the newest import unless it is alone.
  void fork_a_child() {
    std::array<int, 2> started{};
    if (pipe(started.data()) != 0) std::abort();
    char verdict = 1;
    if (fork() != 0) {
      close(started[1]);
      if (read(started[0], &verdict, 1) != 1 || verdict != 1) std::abort();
      close(started[0]);
      return;
    }
    if (imports_.size() > 1) imports_.pop_back();
    for (void* block : exports_) verdict &= pool_->deallocate(block).ok() ? 1 : 0;
    if (pool_ && pool_->stats().live_bytes != 0) verdict = 0;
    pollfd hang_up{STDIN_FILENO, 0, 0};
    if (write(started[1], &verdict, 1) == 1) poll(&hang_up, 1, -1);
    _exit(0);
  }

  const std::shared_ptr<Device> device_ = must(open_device("cuda:0"));
  std::shared_ptr<Allocator> pool_;
  std::vector<void*> exports_;
  std::vector<ImportedBlock> imports_;
};

}  // namespace
}  // namespace snugfit::test

int main() {
  using namespace snugfit::test;
  Worker worker;
  for (Order order{}; recv(STDIN_FILENO, &order, sizeof order, 0) > 0;) {
    if (const snugfit::Status done = worker.carry_out(order); !done) {
      order.has_failed = true;
      order.number = static_cast<std::uint64_t>(done.error().code());
      set_text(order, done.error().message());
    }
    send(STDIN_FILENO, &order, sizeof order, MSG_NOSIGNAL);
  }
}
