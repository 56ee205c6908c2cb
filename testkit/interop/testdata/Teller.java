import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Commits, aborts and is fenced, prints what a consumer sees, and leaves a transaction open. */
public class Teller {
    static final TopicPartition LEDGER = new TopicPartition("ledger", 0);
    static String bootstrap;

    public static void main(String[] args) throws Exception {
        bootstrap = args[0];
        var consumer = new KafkaConsumer<>(
                Map.<String, Object>of("bootstrap.servers", bootstrap, "group.id", "audit", "isolation.level", "read_committed", "enable.auto.commit", false),
                new StringDeserializer(), new StringDeserializer());
        var teller = producer("teller");
        for (int i = 1; i <= 4; i++) {
            begin(teller, "entry-" + i);
            teller.sendOffsetsToTransaction(Map.of(LEDGER, new OffsetAndMetadata(i)), consumer.groupMetadata());
            if (i % 2 == 1) {
                teller.commitTransaction();
            } else {
                teller.abortTransaction();
            }
        }

        begin(teller, "zombie");
        var heir = producer("teller");
        try {
            teller.commitTransaction();
        } catch (KafkaException e) {
            System.out.println("saw " + e.getClass().getSimpleName());
        }
        begin(heir, "heir");
        heir.commitTransaction();

        consumer.assign(List.of(LEDGER));
        System.out.println("saw offset " + consumer.position(LEDGER));
        consumer.seek(LEDGER, 0);
        for (String last = ""; !last.equals("heir"); ) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                System.out.println("saw " + (last = record.value()));
            }
        }

        begin(producer("stuck"), "stuck");
        Runtime.getRuntime().halt(0);
    }

    static KafkaProducer<String, String> producer(String id) {
        var producer = new KafkaProducer<>(
                Map.<String, Object>of("bootstrap.servers", bootstrap, "transactional.id", id, "transaction.timeout.ms", 600000),
                new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    static void begin(KafkaProducer<String, String> producer, String value) throws Exception {
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(LEDGER.topic(), value)).get();
    }
}
