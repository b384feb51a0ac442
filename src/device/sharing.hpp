#pragma once

#include <array>
#include <span>
#include <string>

#include "core/address.hpp"
#include "core/descriptor.hpp"
#include "snugfit/device.hpp"

namespace snugfit::detail {

/// What the driver gives another process to open a plain region with.
using RegionToken = std::array<char, 64>;

/// One mapped handle or one plain region, ready to be sent.
struct ExportedPiece {
  Address begin = 0;
  std::size_t bytes = 0;
  Descriptor descriptor{};  ///< Open for a handle; a region has the token.
  RegionToken token{};
};

/// How a device's memory gets into another process. What is imported is not this process's to
/// count, so no observer hears of it.
class Sharing {
 public:
  /// Equal in all processes for one piece of hardware, whatever ordinal each has for it.
  virtual const std::string& identity() const noexcept = 0;

  /// The piece that holds `address`; kNotFound if no memory lies there.
  virtual Result<ExportedPiece> export_piece(Address address) = 0;

  /// Device::release_handle ends it.
  virtual Result<PhysicalHandle> import_handle(const Descriptor& descriptor, std::size_t bytes) = 0;
  /// Maps the handles end to end, at new addresses: all of them, or none.
  virtual Result<Address> map_imported(std::span<const PhysicalHandle> handles) = 0;
  virtual Status unmap_imported(Address address, std::span<const PhysicalHandle> handles) = 0;

  virtual Result<Address> open_region(const RegionToken& token) = 0;
  virtual Status close_region(Address address) = 0;

 protected:
  ~Sharing() = default;
};

}  // namespace snugfit::detail
