import java.io.FileReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.AuthenticationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Ways FILE... connects as each properties file says. It writes a large record,
 * reads it back, and prints the file's "way" with "ok" or "refused". Given "renewals",
 * it goes on writing until it has signed in again that often, on the same connections.
 */
public class Ways {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            var config = new Properties();
            config.load(new FileReader(file, StandardCharsets.UTF_8));
            String way = (String) config.remove("way");
            try {
                roundTrip(way, config);
                System.out.println(way + " ok");
            } catch (Exception e) {
                if (!(e instanceof AuthenticationException || e.getCause() instanceof AuthenticationException)) {
                    throw e;
                }
                System.out.println(way + " refused");
            }
        }
    }

    static void roundTrip(String way, Properties config) throws Exception {
        String value = way.repeat(300_000 / way.length());
        int renewals = Integer.parseInt((String) config.getOrDefault("renewals", "0"));
        config.remove("renewals");
        long offset;
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            offset = producer.send(new ProducerRecord<>("java", value)).get().offset();
            while (metric(producer, "successful-reauthentication-total") < renewals) {
                producer.send(new ProducerRecord<>("java", "more")).get();
            }
            if (metric(producer, "failed-reauthentication-total") > 0) {
                throw new IllegalStateException(way + ": a renewal failed");
            }
        }
        config.put("fetch.max.wait.ms", 10);
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition("java", 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, offset);
            var records = consumer.poll(Duration.ofSeconds(60));
            if (!records.iterator().next().value().equals(value)) {
                throw new IllegalStateException(way + ": another record came back");
            }
        }
    }

    static double metric(KafkaProducer<?, ?> producer, String name) {
        return producer.metrics().entrySet().stream()
                .filter(e -> e.getKey().name().equals(name) && e.getKey().group().equals("producer-metrics"))
                .mapToDouble(e -> (double) e.getValue().metricValue()).findFirst().orElseThrow();
    }
}
