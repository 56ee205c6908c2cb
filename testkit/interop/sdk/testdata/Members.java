import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A member of one group for each way of balancing, which prints what happens to it
 * until the process is killed. The arguments are the brokers and a topic.
 */
public record Members(String group, KafkaConsumer<String, String> consumer) implements ConsumerRebalanceListener {
    public static void main(String[] args) {
        for (String group : List.of("Range", "RoundRobin", "CooperativeSticky", "consumer")) {
            Map<String, Object> config = new HashMap<>(Map.of(
                "bootstrap.servers", args[0], "group.id", group, "auto.offset.reset", "earliest",
                "enable.auto.commit", false, "fetch.max.wait.ms", 100));
            if (group.equals("consumer")) {
                config.put("group.protocol", "consumer");
            } else {
                config.put("group.protocol", "classic");
                config.put("partition.assignment.strategy", "org.apache.kafka.clients.consumer." + group + "Assignor");
                config.put("heartbeat.interval.ms", 100);
            }
            new Thread(() -> new Members(group, new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())).run(args[1])).start();
        }
    }

    void run(String topic) {
        consumer.subscribe(List.of(topic), this);
        while (true) {
            var records = consumer.poll(Duration.ofMillis(100));
            if (!records.isEmpty()) {
                consumer.commitSync(records.nextOffsets());
            }
            records.forEach(record -> System.out.println(group + " read " + record.value()));
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(partition -> System.out.println(group + " assigned " + partition));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(partition -> System.out.println(group + " revoked " + partition));
    }
}
