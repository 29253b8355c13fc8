// The symbols of the loaded libjvm.so, exported or not, and changes to its pointer tables. Its code
// is never changed. Names are mangled; what is missing is Unserved.
#pragma once

#include <link.h>

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "client/bindings/hotspot/jvm/probe.h"

namespace gcoffload::hotspot {

class Libjvm {
 public:
  struct Symbol {
    Address address;
    uint64_t size;

    // For a vtable: what its objects point at, past the offset to top and the type information.
    std::span<Address> slots() const { return {&At(address) + 2, size / kWordBytes - 2}; }
  };

  // The vtables of some classes, to recognise their objects by.
  class Types {
   public:
    explicit Types(std::vector<Symbol> vtables) : vtables_(std::move(vtables)) {}
    bool HaveVtable(Address vtable) const;
    bool Include(Address guess) const { return HaveVtable(Peek(guess, 1)[0]); }

   private:
    std::vector<Symbol> vtables_;
  };

  explicit Libjvm(const void* any_address);
  Libjvm(const Libjvm&) = delete;
  Libjvm& operator=(const Libjvm&) = delete;

  std::optional<Symbol> Find(std::string_view name) const;
  Symbol Get(std::string_view name) const;
  template <typename Signature>
  Signature* Function(std::string_view name) const {
    return reinterpret_cast<Signature*>(Get(name).address);
  }

  // These read every name, which takes a few tenths of a millisecond.
  std::vector<Symbol> StartingWith(std::string_view prefix) const;
  // `class_name` may stop short of its template arguments.
  Types TypesNamed(const std::string& class_name) const;
  size_t SlotEndingWith(const Symbol& vtable, std::string_view suffix) const;

  // Where a class's vtable holds a method that the class itself defines.
  Address& Slot(const std::string& class_name, const std::string& method) const;
  // The entries through which libjvm calls another library's function.
  std::vector<Address*> Imports(std::string_view name) const;
  // Lets go of the file's pages, which most JVMs never need again.
  void Rest() const;
  void Patch(Address& slot, Address value) const;

 private:
  struct Unmap {
    size_t size;
    void operator()(const void* address) const;
  };

  template <typename T>
  std::span<const T> Table(uint64_t offset, uint64_t bytes) const;
  std::span<const char> StringsOf(const ElfW(Shdr) & symbols) const;
  std::string_view NameOf(const ElfW(Sym) & symbol) const;
  void IndexSymbols();

  Address base_ = 0;
  std::unique_ptr<const char, Unmap> file_;
  std::span<const ElfW(Shdr)> sections_;
  std::span<const ElfW(Sym)> symbols_;
  std::span<const char> names_;
  Address read_only_from_ = 0;
  Address read_only_to_ = 0;
  // One for each symbol, for wmemchr. Hashing every name would add milliseconds to every start.
  std::wstring tags_;
};

}  // namespace gcoffload::hotspot
