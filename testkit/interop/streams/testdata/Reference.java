import java.time.Duration;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.state.SessionStore;
import org.apache.kafka.streams.state.WindowStore;

/** The topology of reference_test.go, in Kafka Streams. */
public class Reference {
    static Duration ms(long n) {
        return Duration.ofMillis(n);
    }

    static <V> void report(String name, KStream<String, V> results) {
        results.map((key, value) -> KeyValue.pair(name + " " + key, value == null ? null : value.toString())).to("java-results");
    }

    static <V> void reportWindows(String name, KTable<Windowed<String>, V> table) {
        report(name, table.toStream((w, value) -> w.key() + " " + w.window().start() + " " + w.window().end()));
    }

    static String pair(String left, String right) {
        return left + "+" + right;
    }

    /** By default a session is forgotten 1 ms before it closes. */
    static Materialized<String, String, SessionStore<Bytes, byte[]>> untilClosed() {
        return Materialized.<String, String, SessionStore<Bytes, byte[]>>with(Serdes.String(), Serdes.String()).withRetention(ms(6 + 20 + 1));
    }

    /** By default a window can expire before its final result is sent. */
    static Materialized<String, String, WindowStore<Bytes, byte[]>> untilReported() {
        return Materialized.<String, String, WindowStore<Bytes, byte[]>>with(Serdes.String(), Serdes.String()).withRetention(Duration.ofDays(1));
    }

    public static void main(String[] args) {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error"); // It warns of each late record.
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> lines = builder.stream("lines"), events = builder.stream("events");
        report("table/words", lines.flatMapValues(line -> Arrays.asList(line.split(" "))).groupBy((key, word) -> word).count().toStream());

        KGroupedStream<String, String> grouped = events.groupByKey();
        TimeWindows tumbling = TimeWindows.ofSizeAndGrace(ms(20), ms(10)), hopping = TimeWindows.ofSizeAndGrace(ms(30), ms(4)).advanceBy(ms(12));
        SessionWindows sessions = SessionWindows.ofInactivityGapAndGrace(ms(6), ms(20));
        reportWindows("table/tumbling", grouped.windowedBy(tumbling).count());
        reportWindows("table/hopping", grouped.windowedBy(hopping).reduce(Reference::pair));
        reportWindows("table/sessions", grouped.windowedBy(sessions).reduce(Reference::pair, untilClosed()));
        reportWindows("stream/final-hopping", grouped.windowedBy(hopping).emitStrategy(EmitStrategy.onWindowClose()).reduce(Reference::pair, untilReported()));
        reportWindows("stream/final-sessions", grouped.windowedBy(sessions).emitStrategy(EmitStrategy.onWindowClose()).reduce(Reference::pair, untilClosed()));

        KStream<String, String> left = builder.stream("left"), right = builder.stream("right");
        JoinWindows window = JoinWindows.ofTimeDifferenceAndGrace(ms(9), ms(10)).before(ms(5));
        report("stream/streams-inner", left.join(right, Reference::pair, window));
        report("stream/streams-left", left.leftJoin(right, Reference::pair, JoinWindows.ofTimeDifferenceAndGrace(ms(9), ms(60)).before(ms(5))));
        report("stream/streams-left-short-grace", left.leftJoin(right, Reference::pair, window));

        KStream<String, String> facts = builder.stream("facts");
        KTable<String, String> rows = builder.table("rows");
        report("stream/lookup-inner", facts.join(rows, Reference::pair));
        report("stream/lookup-left", facts.leftJoin(rows, Reference::pair));

        KTable<String, String> a = builder.table("a"), b = builder.table("b");
        report("table/tables-inner", a.join(b, Reference::pair).toStream());
        report("table/tables-left", a.leftJoin(b, Reference::pair).toStream());

        Properties config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("state.dir", args[1]);
        config.put("application.id", "java");
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        config.put("commit.interval.ms", 100);
        // Without these, results depend on the wall clock: on when caches are flushed and closed windows looked for.
        config.put("statestore.cache.max.bytes", 0);
        config.put("__emit.interval.ms.kstreams.outer.join.spurious.results.fix__", 0L);
        config.put("__emit.interval.ms.kstreams.windowed.aggregation__", 0L);

        KafkaStreams streams = new KafkaStreams(builder.build(), config);
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }
}
