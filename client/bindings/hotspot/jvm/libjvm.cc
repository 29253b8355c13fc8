#include "client/bindings/hotspot/jvm/libjvm.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "shm/descriptor.h"

namespace gcoffload::hotspot {
namespace {

constexpr char kMalformed[] = "libjvm.so is not a well-formed ELF file";

Address PageOf(Address address) { return address & ~static_cast<Address>(getpagesize() - 1); }

// A tag is the bytes after a mangled name's `_ZN`. No name that is looked up is shorter.
constexpr size_t kTagEnd = 3 + sizeof(wchar_t);

wchar_t TagOf(const char* name) {
  wchar_t tag = 0;
  std::memcpy(&tag, name + kTagEnd - sizeof tag, sizeof tag);
  return tag;
}

}  // namespace

bool Libjvm::Types::HaveVtable(Address vtable) const {
  return std::ranges::any_of(vtables_, [&](const Symbol& known) {
    return reinterpret_cast<Address>(known.slots().data()) == vtable;
  });
}

void Libjvm::Unmap::operator()(const void* address) const {
  munmap(const_cast<void*>(address), size);
}

template <typename T>
std::span<const T> Libjvm::Table(uint64_t offset, uint64_t bytes) const {
  const size_t size = file_.get_deleter().size;
  Require(offset <= size && bytes <= size - offset && offset % alignof(T) == 0, kMalformed);
  return {reinterpret_cast<const T*>(file_.get() + offset), bytes / sizeof(T)};
}

std::span<const char> Libjvm::StringsOf(const ElfW(Shdr) & symbols) const {
  Require(symbols.sh_link < sections_.size(), kMalformed);
  const ElfW(Shdr)& section = sections_[symbols.sh_link];
  const auto strings = Table<char>(section.sh_offset, section.sh_size);
  Require(!strings.empty() && strings.back() == '\0', kMalformed);
  return strings;
}

Libjvm::Libjvm(const void* any_address) : file_(nullptr, {}) {
  Dl_info library{};
  Require(dladdr(any_address, &library) != 0, "the JVM is in no library");
  base_ = reinterpret_cast<Address>(library.dli_fbase);
  const Descriptor file(open(library.dli_fname, O_RDONLY | O_CLOEXEC));
  const size_t size = lseek(file.get(), 0, SEEK_END);
  const void* const mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (mapped == MAP_FAILED) throw Unserved(std::string("cannot read ") + library.dli_fname);
  file_ = {static_cast<const char*>(mapped), {size}};
  madvise(const_cast<void*>(mapped), size, MADV_DONTDUMP);  // HotSpot has files dumped too

  const ElfW(Ehdr)& header = Table<ElfW(Ehdr)>(0, sizeof header)[0];
  const auto segments = Table<ElfW(Phdr)>(header.e_phoff, header.e_phnum * sizeof(ElfW(Phdr)));
  // The headers and the build id come first, and an upgrade may have replaced the file.
  const auto first_page = Table<char>(0, getpagesize());
  Require(std::equal(first_page.begin(), first_page.end(), &At<const char>(base_)),
          "libjvm.so has changed since it was loaded");
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_GNU_RELRO) continue;
    read_only_from_ = PageOf(base_ + segment.p_vaddr);
    read_only_to_ = PageOf(base_ + segment.p_vaddr + segment.p_memsz);
  }
  sections_ = Table<ElfW(Shdr)>(header.e_shoff, header.e_shnum * sizeof(ElfW(Shdr)));
  const auto table = std::ranges::find(sections_, SHT_SYMTAB, &ElfW(Shdr)::sh_type);
  Require(table != sections_.end(), "libjvm.so has been stripped of its symbol table");
  symbols_ = Table<ElfW(Sym)>(table->sh_offset, table->sh_size);
  names_ = StringsOf(*table);
  IndexSymbols();
}

std::string_view Libjvm::NameOf(const ElfW(Sym) & symbol) const {
  return symbol.st_name < names_.size() && symbol.st_size != 0 ? &names_[symbol.st_name] : "";
}

void Libjvm::IndexSymbols() {
  tags_.resize(symbols_.size());
  for (size_t number = 0; number < symbols_.size(); ++number) {
    const uint64_t name = symbols_[number].st_name;
    if (name + kTagEnd <= names_.size()) tags_[number] = TagOf(&names_[name]);
  }
}

std::optional<Libjvm::Symbol> Libjvm::Find(std::string_view name) const {
  const wchar_t tag = TagOf(std::string(name).append(kTagEnd, '\0').c_str());
  for (size_t at = 0; (at = tags_.find(tag, at)) != std::wstring::npos; ++at) {
    const ElfW(Sym)& symbol = symbols_[at];
    if (NameOf(symbol) == name) return Symbol{base_ + symbol.st_value, symbol.st_size};
  }
  return std::nullopt;
}

Libjvm::Symbol Libjvm::Get(std::string_view name) const {
  if (const std::optional<Symbol> symbol = Find(name)) return *symbol;
  throw Unserved("libjvm.so lacks the symbol " + std::string(name));
}

std::vector<Libjvm::Symbol> Libjvm::StartingWith(std::string_view prefix) const {
  std::vector<Symbol> found;
  const std::string_view all(names_.data(), names_.size());
  for (const ElfW(Sym) & symbol : symbols_) {
    // A dot marks a fragment or a specialisation that the compiler made, with an ABI of its own.
    if (symbol.st_size != 0 && symbol.st_name < all.size() &&
        all.substr(symbol.st_name).starts_with(prefix) &&
        NameOf(symbol).find('.') == std::string_view::npos) {
      found.push_back({base_ + symbol.st_value, symbol.st_size});
    }
  }
  return found;
}

Libjvm::Types Libjvm::TypesNamed(const std::string& class_name) const {
  const std::string name = "_ZTV" + class_name;
  if (const std::optional<Symbol> vtable = Find(name)) return Types({*vtable});
  return Types(StartingWith(name));
}

size_t Libjvm::SlotEndingWith(const Symbol& vtable, std::string_view suffix) const {
  const std::span<const Address> slots = vtable.slots();
  for (const ElfW(Sym) & symbol : symbols_) {
    const auto slot = std::ranges::find(slots, base_ + symbol.st_value);
    if (slot != slots.end() && NameOf(symbol).ends_with(suffix)) return slot - slots.begin();
  }
  throw Unserved("a vtable lacks the method " + std::string(suffix));
}

Address& Libjvm::Slot(const std::string& class_name, const std::string& method) const {
  const std::span<Address> slots = Get("_ZTV" + class_name).slots();
  const std::string name = "_ZN" + class_name + method;
  const auto slot = std::ranges::find(slots, Get(name).address);
  if (slot == slots.end()) throw Unserved(name + " is not in its vtable");
  return *slot;
}

std::vector<Address*> Libjvm::Imports(std::string_view name) const {
  std::vector<Address*> slots;
  for (const ElfW(Shdr) & section : sections_) {
    if (section.sh_type != SHT_RELA || section.sh_link >= sections_.size()) continue;
    const ElfW(Shdr)& table = sections_[section.sh_link];
    const auto symbols = Table<ElfW(Sym)>(table.sh_offset, table.sh_size);
    const auto names = StringsOf(table);
    // The linker sorts those without a symbol, which are nearly all, to the front.
    const auto relocations = Table<ElfW(Rela)>(section.sh_offset, section.sh_size);
    for (auto each = relocations.rbegin(); each != relocations.rend(); ++each) {
      const size_t number = ELF64_R_SYM(each->r_info);
      if (number == 0) break;
      Require(number < symbols.size() && symbols[number].st_name < names.size(), kMalformed);
      if (name == &names[symbols[number].st_name]) slots.push_back(&At(base_ + each->r_offset));
    }
  }
  return slots;
}

void Libjvm::Rest() const {
  madvise(const_cast<char*>(file_.get()), file_.get_deleter().size, MADV_DONTNEED);
}

void Libjvm::Patch(Address& slot, Address value) const {
  const Address page = PageOf(reinterpret_cast<Address>(&slot));
  const auto protect = [&](int protection) {
    return page < read_only_from_ || page >= read_only_to_ ||
           mprotect(&At(page), getpagesize(), protection) == 0;
  };
  Require(protect(PROT_READ | PROT_WRITE), "libjvm's tables cannot be made writable");
  slot = value;
  protect(PROT_READ);
}

}  // namespace gcoffload::hotspot
