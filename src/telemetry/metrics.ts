import { Counter, Gauge, Histogram, Registry } from "prom-client";

export type { Counter, Gauge, Histogram };

interface Definition<Label extends string> {
  /** In full, such as `nodeimage_pulls_total`. */
  name: string;
  help: string;
  labelNames?: readonly Label[];
}

/** The metrics of one process. Asking twice for a name gives the same metric. */
export class Metrics {
  readonly #registry = new Registry();
  readonly contentType = this.#registry.contentType;

  counter<Label extends string = never>(definition: Definition<Label>): Counter<Label> {
    return this.#once(definition.name, (registers) => new Counter({ ...definition, registers }));
  }

  /** `collect`, if given, sets the gauge at each scrape. */
  gauge<Label extends string = never>(
    definition: Definition<Label>,
    collect?: (gauge: Gauge<Label>) => void,
  ): Gauge<Label> {
    const gauge = this.#once(definition.name, (registers) => new Gauge({ ...definition, registers }));
    return collect ? Object.assign(gauge, { collect: () => collect(gauge) }) : gauge;
  }

  histogram<Label extends string = never>(definition: Definition<Label> & { buckets: number[] }): Histogram<Label> {
    return this.#once(definition.name, (registers) => new Histogram({ ...definition, registers }));
  }

  /** The usual process metrics. prom-client's own set would wake an idle daemon a hundred times a second. */
  observeProcess(): void {
    this.gauge({ name: "process_start_time_seconds", help: "When the process started, in seconds since 1970." }).set(
      Math.round(performance.timeOrigin / 1000),
    );
    this.gauge({ name: "process_resident_memory_bytes", help: "Resident memory." }, (gauge) =>
      gauge.set(process.memoryUsage.rss()),
    );
    new Counter({
      name: "process_cpu_seconds_total",
      help: "User and system CPU time.",
      registers: [this.#registry],
      collect() {
        const { user, system } = process.cpuUsage();
        this.reset();
        this.inc((user + system) / 1e6);
      },
    });
  }

  /** Everything, in Prometheus's text format. */
  render(): Promise<string> {
    return this.#registry.metrics();
  }

  #once<Metric>(name: string, create: (registers: Registry[]) => Metric): Metric {
    return (this.#registry.getSingleMetric(name) as Metric | undefined) ?? create([this.#registry]);
  }
}
