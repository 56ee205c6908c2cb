import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Joins each view to its click, and counts the pairs of each page in each second. Every
 * change of a count is written, so a record that is lost or repeated shows in the output.
 */
public class Funnel {
    public static void main(String[] args) {
        Duration second = Duration.ofSeconds(1), grace = Duration.ofHours(1);
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> views = builder.stream("views"), clicks = builder.stream("clicks");
        views.join(clicks, (page, click) -> page, JoinWindows.ofTimeDifferenceAndGrace(second, grace))
                .groupBy((visit, page) -> page)
                .windowedBy(TimeWindows.ofSizeAndGrace(second, grace))
                .count()
                .toStream()
                .map((window, count) -> KeyValue.pair(window.key() + "@" + window.window().start(), count.toString()))
                .to("counts");

        Properties config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("state.dir", args[1]);
        config.put("application.id", "funnel");
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        config.put("statestore.cache.max.bytes", 0);
        config.put("consumer.session.timeout.ms", 6000);
        config.put("consumer.heartbeat.interval.ms", 1000);

        KafkaStreams streams = new KafkaStreams(builder.build(), config);
        streams.setStateListener((now, before) -> {
            System.out.println("state " + now);
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }
}
