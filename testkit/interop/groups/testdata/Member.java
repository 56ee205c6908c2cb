import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A consumer that prints what happens to it until it is told to stop. Its arguments
 * are a topic, or a pattern after "^", and then settings as KEY=VALUE.
 */
public class Member implements ConsumerRebalanceListener {
    public static void main(String[] args) {
        Map<String, Object> config = new HashMap<>();
        for (String setting : List.of(args).subList(1, args.length)) {
            config.put(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            Thread main = Thread.currentThread();
            Runtime.getRuntime().addShutdownHook(new Thread(() -> {
                consumer.wakeup();
                try {
                    main.join();
                } catch (InterruptedException e) {
                    throw new IllegalStateException(e);
                }
            }));
            if (args[0].startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(args[0]), new Member());
            } else {
                consumer.subscribe(List.of(args[0]), new Member());
            }
            while (true) {
                consumer.poll(Duration.ofMillis(200)).forEach(record -> System.out.println("read " + record.value()));
            }
        } catch (WakeupException e) {
            System.out.println("stopped");
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(partition -> System.out.println("assigned " + partition));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(partition -> System.out.println("revoked " + partition));
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        partitions.forEach(partition -> System.out.println("lost " + partition));
    }
}
