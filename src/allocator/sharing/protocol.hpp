#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "device/sharing.hpp"
#include "snugfit/sharing.hpp"

// What an exporter and an importer say to each other. The importer asks and the exporter answers,
// once, so the exporter never waits for anyone. A change here needs a new version in the handle.
namespace snugfit::detail {

/// What the text from export_block says.
struct BlockHandle {
  static Result<BlockHandle> parse(std::string_view text);
  std::string to_text() const;
  /// Of the exporter's socket.
  std::string socket_name() const;

  std::uint64_t process = 0;
  /// Random, since process ids repeat, and differ between containers.
  std::uint64_t server = 0;
  std::string device{};
  std::uint64_t ticket = 0;
  std::uint64_t bytes = 0;
};

/// Few, so that a block of thousands of handles stays under any limit on open files.
inline constexpr std::size_t kPiecesPerAnswer = 16;

struct ImportQuestion {
  enum class Kind : std::uint64_t { kHold = 1, kMorePieces, kLetGo };

  Kind kind{};
  std::uint64_t import_id = 0;  ///< Chosen by the importer, and unique on its connection.
  std::uint64_t ticket = 0;
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;  ///< In the block, of the first byte that is wanted.
  std::array<char, kMaxNoteLength + 1> note{};
};

/// It comes with a descriptor for each piece, unless the one piece is a region.
struct ExportAnswer {
  std::uint64_t import_id = 0;
  std::int64_t error_code = 0;
  std::array<char, 256> error_message{};
  std::uint64_t lead_bytes = 0;  ///< Of the first piece, before the byte that was wanted.
  std::uint64_t is_region = 0;
  RegionToken token{};
  std::uint64_t piece_count = 0;
  std::array<std::uint64_t, kPiecesPerAnswer> piece_bytes{};
};

/// The sharing of a device, or the error that says that it has none.
Result<Sharing*> sharing_of(Device& device);

}  // namespace snugfit::detail
