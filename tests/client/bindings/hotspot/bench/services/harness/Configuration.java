import java.util.Locale;

enum Configuration {
  SHENANDOAH(Collector.SHENANDOAH, Offload.NONE),
  SHENANDOAH_OFFLOADED(Collector.SHENANDOAH, Offload.INSIDE_LIMIT),
  SHENANDOAH_OUTSIDE(Collector.SHENANDOAH, Offload.OUTSIDE_LIMIT),
  G1(Collector.G1, Offload.NONE),
  G1_OFFLOADED(Collector.G1, Offload.INSIDE_LIMIT),
  ZGC(Collector.ZGC, Offload.NONE);

  /** Where the daemon's CPU time comes from. */
  enum Offload {
    NONE,
    INSIDE_LIMIT,
    OUTSIDE_LIMIT
  }

  final Collector collector;
  final Offload offload;

  Configuration(Collector collector, Offload offload) {
    this.collector = collector;
    this.offload = offload;
  }

  String title() {
    return switch (offload) {
      case NONE -> collector.title;
      case INSIDE_LIMIT -> collector.title + ", gcoffload";
      case OUTSIDE_LIMIT -> collector.title + ", gcoffload outside";
    };
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT).replace('_', '-');
  }
}
