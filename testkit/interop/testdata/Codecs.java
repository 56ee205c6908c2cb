import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Codecs BOOTSTRAP TOPIC=CODEC... adds 200 records to each topic in that codec,
 * and then prints all that the topic holds.
 */
public class Codecs {
    public static void main(String[] args) {
        Map<String, Object> bootstrap = Map.of("bootstrap.servers", args[0], "fetch.max.wait.ms", 10);
        for (String arg : Arrays.copyOfRange(args, 1, args.length)) {
            String topic = arg.split("=")[0];
            Map<String, Object> config = Map.of("bootstrap.servers", args[0], "compression.type", arg.split("=")[1]);
            try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
                for (int n = 0; n < 200; n++) {
                    producer.send(new ProducerRecord<>(topic, "from java " + n));
                }
            }
            try (var consumer = new KafkaConsumer<>(bootstrap, new StringDeserializer(), new StringDeserializer())) {
                var partition = new TopicPartition(topic, 0);
                consumer.assign(List.of(partition));
                consumer.seekToBeginning(List.of(partition));
                long end = consumer.endOffsets(List.of(partition)).get(partition);
                while (consumer.position(partition) < end) {
                    consumer.poll(Duration.ofSeconds(1)).forEach(r -> System.out.println(topic + " " + r.value()));
                }
            }
        }
    }
}
