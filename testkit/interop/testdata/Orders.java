import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Partitioner;
import org.apache.kafka.clients.producer.ProducerInterceptor;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** An ordinary application on the clients' default settings. It prints what it sees. */
public class Orders {
    static final String TOPIC = "orders";
    static final AtomicInteger acknowledged = new AtomicInteger();
    static String bootstrap;

    public static void main(String[] args) throws Exception {
        bootstrap = args[0];
        if (args[1].equals("begin")) {
            begin();
        } else {
            resume();
        }
    }

    static void begin() throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", bootstrap))) {
            try {
                admin.describeTopics(List.of(TOPIC)).allTopicNames().get();
            } catch (ExecutionException e) {
                System.out.println("missing " + e.getCause().getClass().getSimpleName());
            }
            admin.createTopics(List.of(new NewTopic(TOPIC, 3, (short) 1))).all().get();
            send(0, 300);
            var topic = admin.describeTopics(List.of(TOPIC)).allTopicNames().get().get(TOPIC);
            System.out.println("partitions " + topic.partitions().size());
        }
        System.out.println("acknowledged " + acknowledged.get());
        read("billing", "first", 300);
    }

    static void resume() throws Exception {
        send(300, 450);
        read("billing", "resumed", 150);

        try (var left = subscribe("billing"); var right = subscribe("billing")) {
            while (left.assignment().size() * right.assignment().size() != 2) {
                poll(left, "left");
                poll(right, "right");
            }
            send(450, 750);
            for (int seen = 0; seen < 300; ) {
                seen += poll(left, "left") + poll(right, "right");
            }
        }
        read("audit", "audit", 750);
    }

    static void send(int first, int end) {
        Map<String, Object> config = new HashMap<>(Map.of(
            "bootstrap.servers", bootstrap,
            "acks", "all",
            "partitioner.class", ByNumber.class,
            "interceptor.classes", List.of(Stamp.class)));
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            for (int n = first; n < end; n++) {
                producer.send(new ProducerRecord<>(TOPIC, "key-" + n, "order-" + n));
            }
        }
    }

    static KafkaConsumer<String, String> subscribe(String group) {
        Map<String, Object> config = Map.of("bootstrap.servers", bootstrap, "group.id", group, "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(TOPIC));
        return consumer;
    }

    static void read(String group, String label, int count) {
        try (var consumer = subscribe(group)) {
            for (int seen = 0; seen < count; ) {
                seen += poll(consumer, label);
            }
            consumer.commitSync();
        }
    }

    static int poll(KafkaConsumer<String, String> consumer, String label) {
        var records = consumer.poll(Duration.ofMillis(100));
        for (var r : records) {
            String stamp = new String(r.headers().lastHeader("stamp").value(), UTF_8);
            System.out.printf("read %s %d %d %s %s %s%n", label, r.partition(), r.offset(), r.key(), r.value(), stamp);
        }
        return records.count();
    }

    /** Sends key-N to partition N modulo their number. */
    public static class ByNumber implements Partitioner {
        @Override
        public int partition(String topic, Object key, byte[] keyBytes, Object value, byte[] valueBytes, Cluster cluster) {
            return Integer.parseInt(((String) key).substring("key-".length())) % cluster.partitionCountForTopic(topic);
        }

        @Override
        public void configure(Map<String, ?> config) {}

        @Override
        public void close() {}
    }

    /** Adds a header to each record, and counts the acknowledgements. */
    public static class Stamp implements ProducerInterceptor<String, String> {
        @Override
        public ProducerRecord<String, String> onSend(ProducerRecord<String, String> record) {
            record.headers().add("stamp", ("stamp-" + record.key()).getBytes(UTF_8));
            return record;
        }

        @Override
        public void onAcknowledgement(RecordMetadata metadata, Exception failure) {
            if (failure == null) {
                acknowledged.incrementAndGet();
            } else {
                failure.printStackTrace();
            }
        }

        @Override
        public void configure(Map<String, ?> config) {}

        @Override
        public void close() {}
    }
}
