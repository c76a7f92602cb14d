"""Fine-tune and adapt a ResNet-18 from Hugging Face. It needs the `vision` and `demo` extras."""

import keras
import keras_hub

import keras_fact as kf
from keras_fact.experiments import demo

(images, labels), target, (test_images, test_labels) = demo.load()
images, target, test_images = (x.repeat(3, axis=-1) for x in (images, target, test_images))

model = keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.tv_in1k", num_classes=10)
model.preprocessor.image_size = (112, 112)

# The converted model does the preset's resizing and normalization itself, on pixels of 0–255.
trainer = kf.Trainer(kf.convert(model, images), [kf.objectives.MEC()])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
trainer.compile(keras.optimizers.SGD(3e-3, momentum=0.9), loss, metrics=["accuracy"])
trainer.fit(kf.data.pair((images, labels), target, batch_size=16), steps_per_epoch=40)

scores = trainer.evaluate(test_images, test_labels, domain="target", return_dict=True)
