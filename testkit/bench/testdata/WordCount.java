import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/** The application of line_wordcount.go, with the Go library's defaults wherever Java has the setting. */
public class WordCount {
    static List<KeyValue<String, String>> words(String key, String line) {
        List<KeyValue<String, String>> words = new ArrayList<>();
        for (String word : line.split(" ")) {
            words.add(KeyValue.pair(word, "")); // A null would not be counted.
        }
        return words;
    }

    public static void main(String[] args) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream("java-lines")
                .flatMap(WordCount::words)
                .groupByKey()
                .count(Materialized.as(Stores.inMemoryKeyValueStore("words")))
                .toStream()
                .to("java-counts", Produced.valueSerde(Serdes.Long()));

        Properties config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("state.dir", args[1]);
        config.put("application.id", "java");
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("commit.interval.ms", 100);
        config.put("statestore.cache.max.bytes", 16 << 20);
        config.put("producer.batch.size", 256 << 10);

        KafkaStreams streams = new KafkaStreams(builder.build(), config);
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }
}
