import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.apache.flink.api.common.functions.FilterFunction;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.cep.CEP;
import org.apache.flink.cep.pattern.Pattern;
import org.apache.flink.cep.pattern.conditions.SimpleCondition;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.legacy.SinkFunction;
import org.apache.flink.streaming.api.functions.source.legacy.RichParallelSourceFunction;
import org.apache.flink.streaming.api.watermark.Watermark;

/**
 * Times one workload on Flink CEP, and prints the matches and the seconds of each of three passes.
 *
 * <p>Usage: {@code FlinkCep CSV WORKLOAD PARALLELISM}
 *
 * <p>The clock runs from the first record leaving a source to the end of input reaching the last
 * sink, after warm-up passes in the same JVM. Events are parsed beforehand.
 */
@SuppressWarnings("deprecation") // the legacy source and sink interfaces are the shortest
public final class FlinkCep {
    /** Flink's bound is exclusive, and the workloads' 10000 ms is inclusive. */
    private static final Duration WINDOW = Duration.ofMillis(10_001);

    private static final int WATERMARK_MILLIS = 1000;
    private static final Duration WARM_UP = Duration.ofSeconds(6);

    // The mini-cluster runs in this JVM, so its tasks see these fields.
    private static Event[] events;
    private static final AtomicLong started = new AtomicLong();
    private static final AtomicLong finished = new AtomicLong();
    private static final AtomicLong matches = new AtomicLong();

    public enum Kind { Login, Payment, Transfer, Logout }

    /** A Flink POJO. */
    public static final class Event {
        public long millis;
        public Kind kind;
        public int account;
        public int amount;
        public String merchant;

        static Event parse(String line) {
            String[] fields = line.split(",");
            Event e = new Event();
            e.millis = Long.parseLong(fields[0]);
            e.kind = Kind.valueOf(fields[1]);
            e.account = Integer.parseInt(fields[2]);
            e.amount = Integer.parseInt(fields[3]);
            e.merchant = fields[4].intern();
            return e;
        }
    }

    /** Subtasks take turns through the events, like readers of a partitioned log. */
    private static final class Replay extends RichParallelSourceFunction<Event> {
        private static final long serialVersionUID = 1;
        private volatile boolean cancelled;

        @Override
        public void run(SourceContext<Event> out) {
            var task = getRuntimeContext().getTaskInfo();
            int stride = task.getNumberOfParallelSubtasks();
            long watermark = 0;
            started.accumulateAndGet(System.nanoTime(), Math::min);
            for (int i = task.getIndexOfThisSubtask(); i < events.length && !cancelled; i += stride) {
                Event e = events[i];
                out.collectWithTimestamp(e, e.millis);
                if (e.millis - watermark >= WATERMARK_MILLIS) {
                    watermark = e.millis;
                    out.emitWatermark(new Watermark(watermark - 1));
                }
            }
        }

        @Override
        public void cancel() {
            cancelled = true;
        }
    }

    private static final class Count implements SinkFunction<Event> {
        private static final long serialVersionUID = 1;
        private long seen;

        @Override
        public void invoke(Event match, Context context) {
            seen++;
        }

        @Override
        public void finish() {
            matches.addAndGet(seen);
            finished.accumulateAndGet(System.nanoTime(), Math::max);
        }
    }

    private static SimpleCondition<Event> is(Kind kind) {
        return SimpleCondition.of(e -> e.kind == kind);
    }

    private static SimpleCondition<Event> paymentOver(int amount) {
        return SimpleCondition.of(e -> e.kind == Kind.Payment && e.amount > amount);
    }

    private static DataStream<Event> detect(DataStream<Event> in, Pattern<Event, ?> pattern) {
        return CEP.pattern(in.keyBy(e -> e.account, Types.INT), pattern)
                .inEventTime()
                .select(match -> match.get("first").get(0), in.getType());
    }

    /** Events that no step can use are dropped before the shuffle, except in filter. */
    private static DataStream<Event> query(String workload, DataStream<Event> in) {
        FilterFunction<Event> inSequence =
                e -> e.kind == Kind.Payment ? e.amount > 900 : e.kind != Kind.Logout;
        Pattern<Event, Event> first = Pattern.begin("first");
        return switch (workload) {
            case "plain_filter" -> in.filter(e -> e.kind == Kind.Payment && e.amount > 990);
            case "filter" -> detect(in, first.where(paymentOver(990)));
            case "seq_all" -> detect(
                    in.filter(inSequence),
                    first.where(is(Kind.Login))
                            .followedByAny("payment").where(paymentOver(900))
                            .followedByAny("transfer").where(is(Kind.Transfer))
                            .within(WINDOW));
            case "seq_next" -> detect(
                    in.filter(inSequence),
                    first.where(is(Kind.Login))
                            .followedBy("payment").where(paymentOver(900))
                            .followedBy("transfer").where(is(Kind.Transfer))
                            .within(WINDOW));
            case "absence" -> detect(
                    in.filter(e -> e.kind == Kind.Login || e.kind == Kind.Logout),
                    first.where(is(Kind.Login))
                            .notFollowedBy("logout").where(is(Kind.Logout))
                            .within(WINDOW));
            default -> throw new IllegalArgumentException("unknown workload: " + workload);
        };
    }

    private static Configuration configuration() {
        Configuration config = new Configuration();
        Stream.of("rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host")
                .forEach(key -> config.setString(key, "127.0.0.1"));
        config.setString("state.backend.type", "hashmap");
        config.setString("pipeline.object-reuse", "true");
        config.setString("pipeline.generic-types", "false"); // fail rather than fall back to Kryo
        return config;
    }

    /** Runs the job once and returns the seconds it spent on records. */
    private static double pass(String workload, int parallelism) throws Exception {
        started.set(Long.MAX_VALUE);
        finished.set(Long.MIN_VALUE);
        matches.set(0);
        var env = StreamExecutionEnvironment.createLocalEnvironment(parallelism, configuration());
        query(workload, env.addSource(new Replay())).addSink(new Count());
        env.execute(workload);
        return (finished.get() - started.get()) / 1e9;
    }

    private static Event[] read(Path csv) throws IOException {
        try (Stream<String> lines = Files.lines(csv)) {
            return lines.map(Event::parse).toArray(Event[]::new);
        }
    }

    public static void main(String[] args) throws Exception {
        events = read(Path.of(args[0]));
        String workload = args[1];
        int parallelism = Integer.parseInt(args[2]);
        long warm = System.nanoTime() + WARM_UP.toNanos();
        do {
            pass(workload, parallelism);
        } while (System.nanoTime() < warm);
        for (int number = 0; number < 3; number++) {
            double seconds = pass(workload, parallelism);
            System.out.printf(Locale.ROOT, "%d %.4f%n", matches.get(), seconds);
        }
    }
}
