#include "client/bindings/hotspot/jvm/scanning.h"

#include <algorithm>
#include <atomic>

namespace gcoffload::hotspot {
namespace {

thread_local ScanListener* thread_listener = nullptr;

// A JVM has one collector, and none uses more than two closure classes.
std::array<const ScanTable*, 2> tables;
std::atomic<size_t> table_count = 0;

template <typename Function>
void Assign(Function*& function, Address address) {
  function = reinterpret_cast<Function*>(address);
}

}  // namespace

ScanListener::Scope::Scope(ScanListener& listener) { thread_listener = &listener; }
ScanListener::Scope::~Scope() { thread_listener = nullptr; }
ScanListener* ScanListener::OfThisThread() { return thread_listener; }

const ScanTable& ScanTable::Create(const Jvm& jvm, const Classes& classes,
                                   const std::string& closure_class) {
  const size_t number = table_count++;
  Require(number < tables.size(), "the collector has too many kinds of closure");
  tables[number] =
      new ScanTable(jvm, classes, closure_class, number == 0 ? Diverted<0> : Diverted<1>);
  return *tables[number];
}

ScanTable::ScanTable(const Jvm& jvm, const Classes& classes, const std::string& closure_class,
                     Scan* diverted)
    : classes_(classes), diverted_(diverted) {
  const Libjvm& libjvm = jvm.libjvm();
  const std::string dispatch = "_ZN21OopOopIterateDispatchI" + closure_class + "E";
  const Libjvm::Symbol table = libjvm.Get(dispatch + "6_tableE");
  entries_ = {&At<Scan*>(table.address), table.size / kWordBytes};

  // An entry starts as a stub that replaces itself when first called, and would undo a diversion.
  const auto resolve = [&](uint16_t kind, const std::string& klass) {
    // A mangled name refers back to its parts by number, and a template's arguments come first.
    const bool is_template = closure_class.ends_with('E');
    const std::string closure = is_template ? "EEvPS2_" : "EEvPS0_";
    const std::string object = "P7oopDesc";
    const std::string arguments = classes.encoding().width == 4
                                      ? "9narrowOop" + closure + object
                                      : object + closure + (is_template ? "S8_" : "S6_");
    const Address scan =
        libjvm.Get(dispatch + "5Table15oop_oop_iterateI" + klass + arguments + "P5Klass").address;
    const Address stub =
        libjvm.Get(dispatch + "5Table4initI" + klass + closure + object + "P5Klass").address;
    const auto entry = kind < entries_.size() ? reinterpret_cast<Address>(entries_[kind]) : 0;
    Require(entry == scan || entry == stub, "a closure's table is not in the expected order");
    return scan;
  };
  Assign(scan_plain_, resolve(classes.plain_kind(), "13InstanceKlass"));
  Assign(scan_mirror_, resolve(classes.mirror_kind(), "19InstanceMirrorKlass"));

  const Libjvm::Symbol vtable = libjvm.Get("_ZTV" + closure_class);
  const auto method = [&](const char* name) {
    return vtable.slots()[libjvm.SlotEndingWith(vtable, name)];
  };
  Assign(do_oop_, method("6do_oopEPP7oopDesc"));
  Assign(do_metadata_, method("11do_metadataEv"));
  Assign(do_klass_, method("8do_klassEP5Klass"));
}

void ScanTable::Divert() const {
  entries_[classes_.plain_kind()] = entries_[classes_.mirror_kind()] = diverted_;
}

void ScanTable::Restore() const {
  entries_[classes_.plain_kind()] = scan_plain_;
  entries_[classes_.mirror_kind()] = scan_mirror_;
}

template <size_t kNumber>
void ScanTable::Diverted(Address closure, Address object, Address klass) {
  const ScanTable& table = *tables[kNumber];
  ScanListener* const listener = thread_listener;
  if (listener == nullptr || !listener->Take(table, closure, object, klass)) {
    table.ScanUndiverted(closure, object, klass);
  }
}

void ScanTable::ScanUndiverted(Address closure, Address object, Address klass) const {
  const uint16_t kind = classes_.KindOf(klass);
  if (kind == classes_.plain_kind()) return scan_plain_(closure, object, klass);
  if (kind == classes_.mirror_kind()) return scan_mirror_(closure, object, klass);
  entries_[kind](closure, object, klass);
}

Closure::Closure(const ScanTable& table, Address original) : table_(&table) {
  std::copy_n(&At(original), words_.size(), words_.begin());
}

void Closure::KeepAlive(Address klass) {
  if (table_->do_metadata_(address())) table_->do_klass_(address(), klass);
}

void Closure::Scan(Address object) {
  table_->ScanUndiverted(address(), object, table_->classes_.ClassOf(object));
}

}  // namespace gcoffload::hotspot
