#include "allocator/sharing/export_server.hpp"
#include "allocator/sharing/exports.hpp"
#include "core/caller.hpp"

namespace snugfit {

Result<std::string> export_block(const std::shared_ptr<Allocator>& allocator, void* pointer,
                                 const ExportOptions& options) noexcept {
  using namespace detail;
  return catching([&]() -> Result<std::string> {
    if (!allocator) return Error(ErrorCode::kInvalidArgument, "an export needs an allocator");
    const std::shared_ptr<Device>& device = allocator->device();
    const Result<Sharing*> sharing = sharing_of(*device);
    if (!sharing) return sharing.error();
    const auto empty = [] {
      return Error(ErrorCode::kInvalidArgument, "a block of no bytes cannot be exported");
    };
    const Result<BlockInfo> block = pointer != nullptr ? allocator->block_info(pointer) : empty();
    if (!block) return block.error();
    if (block->requested_bytes == 0) return empty();
    // What the driver will not export is better known here than in another process.
    if (const Result<ExportedPiece> piece = (*sharing)->export_piece(to_address(pointer)); !piece)
      return piece.error().code() == ErrorCode::kNotFound ? exported_block_is_asleep()
                                                          : piece.error();
    if (options.wait) SNUGFIT_TRY(interruptibly([device] { return device->synchronize(); }));

    Result<BlockHandle> handle = start_export_server();
    if (!handle) return handle.error();
    const Result<Exports::Ticket> ticket = exports().add(allocator, *block);
    if (!ticket) return ticket.error();
    handle->device = (*sharing)->identity();
    handle->ticket = *ticket;
    handle->bytes = block->requested_bytes;
    return handle->to_text();
  });
}

}  // namespace snugfit
